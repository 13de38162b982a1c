// How the positions that the new token sees are split among workgroups. The kernel has positions and window in its params.
//
// Split 0 is the token itself, and the others share the earlier positions out in whole steps. `partials` is
// [HEADS · SPLITS, HEAD_SIZE + 4]: a split's weighted sum of values, and then its row max and its row sum.

{{ input("lengths", "i32") }}

const NO_MAX = -3e38;

// The token's position, the first that it sees, the positions of a split, and the splits that have any.
struct Splits { position: u32, first: u32, length: u32, count: u32 }

fn find_splits() -> Splits {
    let position = u32(clamp(load_lengths(lengths_row(0u)), 1, i32(params.positions))) - 1u;
    let earlier = min(position, params.window - 1u);
    let length = max(div_ceil(earlier, (SPLITS - 1u) * STEP), 1u) * STEP;
    return Splits(position, position - earlier, length, 1u + div_ceil(earlier, length));
}
