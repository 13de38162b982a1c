// Whether any thread of the workgroup raises its flag. `prepare_vote` must come first.

var<workgroup> raised: atomic<u32>;

fn prepare_vote() {
    atomicStore(&raised, 0u);
    workgroupBarrier();
}

fn any_thread(flag: bool) -> bool {
    if flag { atomicStore(&raised, 1u); }
    if workgroupUniformLoad(&raised) == 0u { return false; }
    atomicStore(&raised, 0u);
    workgroupBarrier();
    return true;
}
