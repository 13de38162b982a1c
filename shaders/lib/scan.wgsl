// A running total over the 256 threads of a workgroup.

const THREADS = 256u;
// Totals stop here, so that garbage sizes cannot wrap around.
const MOST = 0x7fffffffu;

var<workgroup> partial_totals: array<u32, 2u * THREADS>;

// Adds up `value`, which is at most MOST. Afterwards total_through() may be read until the next call.
fn run_totals(thread: u32, value: u32) {
    var total = value;
    // The last call's totals have been read.
    workgroupBarrier();
    partial_totals[thread] = total;
    workgroupBarrier();
    #for level in range(8)
    if thread >= {{ 2 ** level }}u { total = min(total + partial_totals[{{ level % 2 }}u * THREADS + thread - {{ 2 ** level }}u], MOST); }
    partial_totals[{{ 1 - level % 2 }}u * THREADS + thread] = total;
    workgroupBarrier();
    #endfor
}

fn total_through(thread: u32) -> u32 { return partial_totals[thread]; }

fn total_before(thread: u32) -> u32 {
    if thread == 0u { return 0u; }
    return partial_totals[thread - 1u];
}
