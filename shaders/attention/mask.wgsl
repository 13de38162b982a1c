// The tensor `mask`, which is [B or 1, H or 1, M, N]. It is added to the scores, and its −∞ hides a key.
// `row` counts the rows of a tile, and `col` the columns of a step.
#if HAS_MASK

{{ input("mask", "u32") }}

fn mask_word(tile: Tile, row: u32, step: Step, col: u32) -> u32 {
    let group = select(params.row_heads, COL_HEADS, BY_KEYS);
    let head = select(head_of(tile.rows, row), col_head(tile, step, col), BY_KEYS) - tile.rows.key_head * group;
    let sequence = select(0u, tile.rows.key_head / params.key_heads, MASKS_BY_SEQUENCE);
    let matrix = select(sequence, (sequence * params.key_heads + tile.rows.key_head % params.key_heads) * group + head, MASKS_BY_HEAD);
    let own = vec2(position_of(tile.rows, row), loaded_position(tile, step, col));
    let at = select(own, own.yx, BY_KEYS);
    return load_mask(mask_row(matrix * select(params.row_count, params.col_count, BY_KEYS) + at.x) + at.y * 4u / PER_CHUNK);
}

fn mask_at(tile: Tile, row: u32, step: Step, col: u32) -> f32 {
    let key = select(loaded_position(tile, step, col), position_of(tile.rows, row), BY_KEYS);
    return unpack(vec4(mask_word(tile, row, step, col)))[0][key % 2u];
}

// At the columns `col` + VECTOR_COLS. Where those are keys, a word holds two of them.
fn mask_vector(tile: Tile, row: u32, step: Step, col: u32) -> vec4<f32> {
    let cols = col + VECTOR_COLS;
    if !BY_KEYS && !IS_F32 { return unpack(vec4(mask_word(tile, row, step, cols.x), mask_word(tile, row, step, cols.z), 0u, 0u))[0]; }
    return vec4(mask_at(tile, row, step, cols.x), mask_at(tile, row, step, cols.y), mask_at(tile, row, step, cols.z), mask_at(tile, row, step, cols.w));
}
#else

fn mask_at(tile: Tile, row: u32, step: Step, col: u32) -> f32 { return 0.0; }
fn mask_vector(tile: Tile, row: u32, step: Step, col: u32) -> vec4<f32> { return vec4(0.0); }
#endif

fn are_shown(values: vec4<f32>) -> vec4<bool> { return bitcast<vec4<u32>>(values) != vec4(MINUS_INFINITY_BITS); }

// A mask may hold the lowest f32, which must not pass for one of the marks of weights.wgsl.
fn plus_mask(scores: vec4<f32>, values: vec4<f32>) -> vec4<f32> {
    const LOWEST = vec4(-0x1.fffffp127f);
    return scores + select(values, LOWEST, values < LOWEST);
}
