// A step is the share of the sum that is fetched at once. Where a sum has two parts, their steps take turns.

const SUM_PARTS = {{ 2 if operands.two_depths else 1 }}u;

struct Step { start: u32, part: u32 }

fn step_count(tile: Tile, depth: u32) -> u32 { return div_ceil(tile.depth, depth) * SUM_PARTS; }
fn step_at(index: u32, depth: u32) -> Step { return Step(index / SUM_PARTS * depth, index % SUM_PARTS); }

// The sum runs over first_k(tile) <= k < tile.depth.
#if operands.skips
fn first_k(tile: Tile) -> u32 { return tile.skipped; }
#else
fn first_k(tile: Tile) -> u32 { return 0u; }
#endif

// Whether the step reaches outside the sum. Both operands are then masked, since either may hold NaN there.
fn is_ragged(tile: Tile, step: Step, depth: u32) -> bool {
    return tile.depth - step.start < depth || step.start < first_k(tile);
}
