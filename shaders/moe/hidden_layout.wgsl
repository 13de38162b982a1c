// A token's hidden values are one row of f32: those of each of its k experts, then the shared expert's.
// Each expert's start at a multiple of 32.

fn hidden_start(slot: u32, width: u32) -> u32 { return slot * div_ceil(width, 32u) * 32u; }

// The vec4 that holds `col`. Where the down product's threads take a sub-block each, the sub-blocks' first vec4s come
// first, then their second ones, and so on. Neighbouring threads then read neighbouring addresses.
fn hidden_vec4(col: u32, width: u32, by_sub_blocks: bool) -> u32 {
    return select(col / 4u, col % 32u / 4u * div_ceil(width, 32u) + col / 32u, by_sub_blocks);
}
