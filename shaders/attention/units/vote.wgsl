// A vote of the whole workgroup.

var<workgroup> raised: atomic<u32>;

// A barrier must follow. Without this, the first vote may give a needless yes.
fn prepare_vote() { atomicStore(&raised, 0u); }

fn any_thread(flag: bool) -> bool {
    if flag { atomicStore(&raised, 1u); }
    if workgroupUniformLoad(&raised) == 0u { return false; }
    atomicStore(&raised, 0u);
    workgroupBarrier();
    return true;
}
