// A panel is one operand's share of a step. In memory it is `runs` runs of `chunks` chunks: a run is a line,
// or in a transposed operand one k of all lines. Panels are constants, so these functions fold away.

struct Operand {
    // Its place in shared memory, in chunks.
    start: u32,
    lines: u32,
    depth: u32,
    runs: u32,
    chunks: u32,
    is_left: bool,
    is_transposed: bool,
}

// Where a chunk starts within its panel.
struct Place { line: u32, k: u32 }

// A place past the tile's end is clamped, not branched around.
fn clamp_line(operand_tile: Operand, place: Place, lines: u32) -> u32 {
    let unit = select(1u, PER_CHUNK, operand_tile.is_transposed);
    return min(place.line, (lines - 1u) / unit * unit);
}

fn clamp_k(operand_tile: Operand, place: Place, tile: Tile, step: Step) -> u32 {
    let unit = select(PER_CHUNK, 1u, operand_tile.is_transposed);
    return min(step.start + place.k, (tile.depth - 1u) / unit * unit);
}

// The elements x..y of the chunk at `place` lie within the sum.
fn within_sum(operand_tile: Operand, place: Place, tile: Tile, step: Step) -> vec2<u32> {
    let k = step.start + place.k;
    if operand_tile.is_transposed { return vec2(0u, select(0u, PER_CHUNK, skipped_from(tile, k) == 0u && k < tile.depth)); }
    return vec2(skipped_from(tile, k), tile.depth - min(tile.depth, k));
}
