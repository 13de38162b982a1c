// A prefix sum over the 256 threads of a workgroup.

const LEVELS = 8u;
const THREADS = 1u << LEVELS;
// Totals stop here, so that garbage sizes cannot wrap around.
const MOST = 0x7fffffffu;

// The levels alternate between two halves, and the last writes the first.
const_assert LEVELS % 2u == 0u;
var<workgroup> partial_totals: array<u32, 2u * THREADS>;

// Adds up `value`, which is at most MOST. Afterwards total_through() may be read until the next call.
fn scan(thread: u32, value: u32) {
    var total = value;
    // The last call's totals have been read.
    workgroupBarrier();
    partial_totals[thread] = total;
    workgroupBarrier();
    @unroll for (var level = 0u; level < LEVELS; level++) {
        if thread >= (1u << level) { total = min(total + partial_totals[level % 2u * THREADS + thread - (1u << level)], MOST); }
        partial_totals[(1u - level % 2u) * THREADS + thread] = total;
        workgroupBarrier();
    }
}

fn total_through(thread: u32) -> u32 { return partial_totals[thread]; }

fn total_before(thread: u32) -> u32 {
    if thread == 0u { return 0u; }
    return partial_totals[thread - 1u];
}
