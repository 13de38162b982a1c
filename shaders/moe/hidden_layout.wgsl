// A token's hidden values are one row of f32: those of each of its k experts, then the shared expert's.
// Each expert's start at a multiple of 32.

fn hidden_start(slot: u32, width: u32) -> u32 { return slot * div_ceil(width, 32u) * 32u; }

// The quad of four values that holds `col`. Where threads take a run each, the runs' first quads come first, then
// their second ones, and so on: neighbouring threads then read neighbouring quads.
fn hidden_quad(col: u32, width: u32, by_runs: bool) -> u32 {
    return select(col / 4u, col % 32u / 4u * div_ceil(width, 32u) + col / 32u, by_runs);
}
