//! The tilings of `shaders/lib/loops/skinny.wgsl`, and the rule that chooses one.

use serde::Serialize;
use wgsparse_gpu::QUAD_SIDE;

use super::cost::CORES;
use super::geometry::QUAD_K;
use super::{MainLoop, Operands, Problem, Tiling};

/// A lane holds the sums of up to eight tokens.
const MOST_HALVES: usize = 4;
const BLOCK_K: usize = 128;
/// Up to this many fragments of weights, at one for each subgroup, leave a large GPU partly idle.
const NARROW_PANELS: usize = 1024;

/// The loop's own constants.
#[derive(Serialize)]
pub(super) struct Skinny {
    fetch_chunks: usize,
    /// The chunks that share a scale.
    scale_chunks: usize,
    /// Whether the sum is whole steps of all splits, and whether it is whole chunks.
    fills_steps: bool,
    fills_chunks: bool,
}

impl Skinny {
    pub fn new(tiling: Tiling, operands: Operands, terms: usize) -> Self {
        Self {
            fetch_chunks: tiling.fetch_chunks,
            scale_chunks: scale_chunks(operands),
            fills_steps: terms.is_multiple_of(tiling.subgroups[0] * tiling.block_k),
            fills_chunks: terms.is_multiple_of(8),
        }
    }
}

fn scale_chunks(operands: Operands) -> usize {
    if operands.packings.iter().flatten().any(|packing| packing.has_two_scales) { 2 } else { 4 }
}

/// The tokens that half a fragment serves.
fn half_tokens(operands: Operands, fetch_chunks: usize) -> usize {
    2 * (scale_chunks(operands) / fetch_chunks).max(1)
}

/// What the loop's file states as `const_assert`s.
pub(super) fn suits(tiling: Tiling, operands: Operands) -> bool {
    let half_tokens = half_tokens(operands, tiling.fetch_chunks);
    operands.suit(MainLoop::Skinny)
        && (operands.is_packed() || tiling.fetch_chunks == 1)
        && half_tokens <= tiling.least_m
        && tiling.block_m <= MOST_HALVES * half_tokens
        && tiling.block_n.is_multiple_of(tiling.subgroups[1] * QUAD_SIDE)
        && tiling.block_k.is_multiple_of(tiling.fetch_chunks * QUAD_K)
}

/// Each split's sums, and what the guard has watched, for every copy of the loop.
pub(super) fn smem_chunks(tiling: Tiling, operands: Operands) -> usize {
    let row_chunks = tiling.subgroups[0] * (operands.rights() * tiling.block_n / 4 + 1);
    tiling.row_counts().map(|rows| rows * row_chunks + 1).sum()
}

/// The tiling whose subgroups each take `panels` fragments of weights, for up to `tokens` tokens.
fn tiling(
    operands: Operands,
    tokens: usize,
    panels: usize,
    subgroups: [usize; 2],
    fetch_chunks: usize,
) -> Tiling {
    let fetch_chunks = if operands.is_packed() { fetch_chunks } else { 1 };
    let half_tokens = half_tokens(operands, fetch_chunks);
    let block_m = tokens.clamp(half_tokens, MOST_HALVES * half_tokens);
    let block_n = panels.div_ceil(operands.rights()) * subgroups[1] * QUAD_SIDE;
    let tiling = Tiling::matrix(QUAD_SIDE, [block_m, block_n, BLOCK_K], subgroups);
    Tiling { fetch_chunks, ..tiling.with_loop(MainLoop::Skinny) }
}

/// The built-in choice, where this loop is the fastest.
///
/// A longer load needs fewer instructions for its addresses and scales, but leaves half a fragment fewer tokens. Few
/// fragments of weights reach every core only if many subgroups split k.
pub(super) fn choose(operands: Operands, problem: Problem) -> Option<Tiling> {
    let operands = operands.in_loop(MainLoop::Skinny);
    let Problem { m, n, count, ragged_to, .. } = problem;
    let panels = count.saturating_mul(n.div_ceil(QUAD_SIDE));
    let is_wide = panels > NARROW_PANELS;
    // Gate and up have longer sums and fewer columns than down.
    let of_groups = if operands.two_rights { [2, 2] } else { [1, 4] };
    let narrow_chunks = scale_chunks(operands) / 2;
    let tiling = |tokens, panels, subgroups, chunks| tiling(operands, tokens, panels, subgroups, chunks);
    Some(match m {
        // Groups that are padded to slabs are multiplied as such.
        _ if ragged_to.is_some_and(|rows| rows > 0) => return None,
        // Most such groups have at most two rows, and those take a copy of the loop with half the work.
        ..=2 if is_wide && ragged_to.is_some() => Tiling { least_m: 2, ..tiling(4, 2, of_groups, 4) },
        ..=2 if is_wide => tiling(2, 2, [2, 2], 4),
        // A chain may round its weights, which the direct loop then multiplies as fast.
        _ if operands.is_in_chain && (is_wide || m > 32) => return None,
        ..=8 if is_wide => tiling(8, 2, [2, 2], 1),
        ..=8 if panels <= CORES => tiling(8, 1, [16, 1], narrow_chunks),
        ..=8 => tiling(8, 1, [8, 1], narrow_chunks),
        // With plain weights, reading so many tokens for each fragment would take longer than reading the weights.
        _ if !operands.is_packed() && (is_wide || m > 32) => return None,
        ..=32 if panels <= CORES => tiling(32, 1, [8, 1], 1),
        ..=32 if panels <= 2 * CORES => tiling(32, 2, [8, 1], 1),
        _ if m <= 32 || m.div_ceil(32).saturating_mul(panels) <= NARROW_PANELS => tiling(32, 2, [4, 1], 1),
        _ => return None,
    })
}

/// What [`choose`] gives at any size.
pub(super) fn menu(operands: Operands, ragged_to: Option<usize>) -> Vec<Tiling> {
    let sizes = [2, 8, 32]
        .into_iter()
        .flat_map(|m| [1, 2 * CORES, NARROW_PANELS, 2 * NARROW_PANELS].map(|count| (m, count)));
    let problems =
        sizes.map(|(m, count)| Problem { ragged_to, ..Problem::new([m, QUAD_SIDE, BLOCK_K], count) });
    problems.filter_map(|problem| choose(operands, problem)).collect()
}

/// What tuning tries for products of `m` rows: those of the menu that suit them, also with longer steps,
/// narrower tiles and more splits.
pub(super) fn candidates(menu: &[Tiling], m: usize) -> Vec<Tiling> {
    let near = menu.iter().filter(|tiling| m <= 4 * tiling.block_m && tiling.block_m <= 8 * m);
    let variants = |&tiling: &Tiling| {
        let Tiling { block_n, subgroups: [splits, across], .. } = tiling;
        let arranged =
            |splits, new| Tiling { block_n: block_n / across * new, subgroups: [splits, new], ..tiling };
        let half = across.div_ceil(2);
        [
            tiling,
            Tiling { block_k: 2 * BLOCK_K, ..tiling },
            arranged(splits, half),
            arranged(2 * splits, half),
        ]
    };
    near.flat_map(variants).collect()
}
