// All 16 of k, for each row and each column in which the thread has sums.
struct Line { low: Values, high: Values }
struct LeftFragment { lines: array<Line, 2> }
struct RightFragment { lines: array<Line, 4> }
alias AccFragment = Values;

// Set in a subgroup that only goes on for the sake of the others' barriers.
var<private> is_idle: bool;

fn emulated_row(which: u32) -> u32 { return thread.lane / 4u + 8u * which; }
fn emulated_col(which: u32) -> u32 { return thread.lane % 4u * 2u + which % 2u + which / 2u * 8u; }

fn mma(left: LeftFragment, right: RightFragment, acc: AccFragment) -> AccFragment {
    var result = acc;
    for (var element = 0u; element < 8u; element++) {
        let row = left.lines[element / 4u];
        let col = right.lines[element % 4u];
        result[element / 4u][element % 4u] += select(dot_values(row.low, col.low) + dot_values(row.high, col.high), 0.0, is_idle);
    }
    return result;
}
