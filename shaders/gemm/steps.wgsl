// A step is the share of the sum that is fetched at once. Where a sum has two parts, their steps take turns.

const SUM_PARTS = {{ 2 if operands.two_depths else 1 }}u;

struct Step { start: u32, part: u32 }

fn step_count(tile: Tile, depth: u32) -> u32 { return div_ceil(tile.depth, depth) * SUM_PARTS; }
fn step_at(index: u32, depth: u32) -> Step { return Step(index / SUM_PARTS * depth, index % SUM_PARTS); }

// How many of the places from `k` on come before the sum's start.
#if operands.skips
fn skipped_from(tile: Tile, k: u32) -> u32 { return tile.skipped - min(tile.skipped, k); }
#else
fn skipped_from(tile: Tile, k: u32) -> u32 { return 0u; }
#endif

// Whether the step reaches outside the sum. Both operands are then masked, since either may hold NaN there.
fn is_ragged(tile: Tile, step: Step, depth: u32) -> bool {
    #if operands.has_whole_steps
    return false;
    #else
    return tile.depth - step.start < depth || skipped_from(tile, step.start) > 0u;
    #endif
}
