// Matrix units with the quad layout, in plain WGSL, so that the tests run a large GPU's kernels on any device.
// With its two companions it stands for the real units' files. Every 32 threads are a subgroup.

const MMA_SIZE = 16u;

// All 16 of k, for each row and each column in which the thread has sums.
struct Line { low: Values, high: Values }
struct LeftFragment { lines: array<Line, 2> }
struct RightFragment { lines: array<Line, 4> }
alias AccFragment = Values;

var<private> own: Thread;

fn emulated_thread(index: u32) -> Thread {
    own = Thread(index, index / 32u, index % 32u);
    return own;
}

fn own_row(which: u32) -> u32 { return own.lane / 4u + 8u * which; }
fn own_col(which: u32) -> u32 { return own.lane % 4u * 2u + which % 2u + which / 2u * 8u; }

fn mma(left: LeftFragment, right: RightFragment, sums: AccFragment) -> AccFragment {
    var result = sums;
    for (var element = 0u; element < 8u; element++) {
        let row = left.lines[element / 4u];
        let col = right.lines[element % 4u];
        result[element / 4u][element % 4u] += dot_values(row.low, col.low) + dot_values(row.high, col.high);
    }
    return result;
}
