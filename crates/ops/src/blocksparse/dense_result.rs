//! dsd and dds: the products that have one sparse operand.

use serde::Serialize;
use wgsparse_gpu::{Call, Planner, Result, Scratch, Shader, Tensor};

use super::MatmulConfig;
use crate::parts::gemm::{Operands, Product, Tiling, coarse, suits_matrices};

/// The sizes of a line's list of blocks in shared memory. A longer line looks them up in global memory.
const LIST_SIZES: [usize; 2] = [64, 256];
const LIST_ENTRY_BYTES: usize = 8;
/// The part of the dense operand that should stay in the cache while every line passes over it.
const CACHED_BYTES: usize = 8 << 20;
/// With fewer workgroups than this, narrower strips fill a large GPU better.
const ENOUGH_WORKGROUPS: usize = 256;

pub(super) struct DenseResult {
    product: Product,
    lines: Scratch,
    indices: Scratch,
    entries: Option<Scratch>,
    workgroups: usize,
}

#[derive(Serialize)]
struct Constants {
    sparse_left: bool,
    /// Whether the lines are the sparse operand's block columns.
    by_column: bool,
    /// Of a line's list in shared memory, or zero if it is not copied there.
    list_size: usize,
}

/// What the choice of a tile depends on.
#[derive(Clone, Copy)]
struct Work {
    block: usize,
    /// Block lines over the whole batch.
    lines: usize,
    /// The stored elements along a typical line.
    k: usize,
    size: usize,
}

/// The built-in tile, as its part of a block, its strip of the free dimension, and the k of its step.
fn default_tile(Work { block, lines, k, size }: Work, on_matrices: bool, runs_across: bool) -> [usize; 3] {
    let mut strip = size.clamp(16, 128);
    while strip > 32 && lines * size.div_ceil(strip) < ENOUGH_WORKGROUPS {
        strip /= 2;
    }
    // Short steps let more workgroups share a core. Long ones save latency where there are few, and read
    // longer rows of a dense operand that does not lie across the sum.
    let longest_step = match () {
        () if !on_matrices || (k <= 64 && runs_across) => 16,
        () if lines * size.div_ceil(strip) <= ENOUGH_WORKGROUPS => 64,
        () => block.min(32),
    };
    [block, strip, k.clamp(16, longest_step)]
}

/// All that [`default_tile`] gives for this block.
fn possible_tiles(block: usize, on_matrices: bool) -> Vec<[usize; 3]> {
    let steps = if on_matrices { &[16, 32, 64][..] } else { &[16] };
    [16, 32, 64, 128].into_iter().flat_map(|strip| steps.iter().map(move |&k| [block, strip, k])).collect()
}

/// Strips and steps of half and twice the built-in tile's, and half its part of a block.
fn other_tiles(work: Work, [part, strip, k]: [usize; 3]) -> Vec<[usize; 3]> {
    let strips =
        [strip / 2, strip, 2 * strip].into_iter().filter(|strip| (16..=work.size.max(16)).contains(strip));
    let steps = [k / 2, k, 2 * k].into_iter().filter(|k| (8..=work.k.max(16)).contains(k));
    let mut tiles: Vec<_> = strips.flat_map(|strip| steps.clone().map(move |k| [part, strip, k])).collect();
    tiles.extend((part >= 64).then_some([part / 2, strip, k]));
    tiles
}

impl DenseResult {
    pub fn plan(
        planner: &mut Planner,
        config: &MatmulConfig,
        shader: Shader,
        operands: Operands,
        sparse_left: bool,
    ) -> Result<Self> {
        let (sparsity, tables) = (&config.layout.sparsity, &config.layout.tables);
        let by_column = if sparse_left { operands.left_mn_major } else { operands.right_mn_major };
        let (lines, block) = (sparsity.lines(by_column), sparsity.block);
        let (head_lines, k) = if by_column {
            (sparsity.cols, sparsity.rows * block)
        } else {
            (sparsity.rows, sparsity.cols * block)
        };
        let listed = LIST_SIZES.into_iter().find(|&size| lines.longest() <= size).unwrap_or(0);
        let operands =
            Operands { looks_up: listed == 0, reserved_bytes: listed * LIST_ENTRY_BYTES, ..operands };

        let work = Work {
            block,
            lines: coarse(config.batch * lines.count()),
            k: coarse(lines.typical()) * block,
            size: coarse(config.size),
        };
        let mode = if sparse_left { "dsd" } else { "dds" };
        let class = format!(
            "blocksparse {mode} {} {}x{block}x{}x{}",
            operands.orientation(),
            work.lines,
            work.size,
            work.k
        );
        let longest = lines.longest() * block;
        let on_matrices = suits_matrices(planner, longest, 1);
        let operands = Operands { avoids_matrices: !on_matrices, ..operands };
        let (tile, possible, others) = match planner.capabilities().software {
            // Compilation is most of a software driver's time, so every problem shares one small tile.
            true if on_matrices => ([16, 16, 16], vec![], vec![[block.min(32), 32, 16]]),
            true => ([16, 32, 8], vec![], vec![[block.min(32), 32, 16]]),
            false => {
                let runs_across = if sparse_left { operands.right_mn_major } else { operands.left_mn_major };
                let tile = default_tile(work, on_matrices, runs_across);
                (tile, possible_tiles(block, on_matrices), other_tiles(work, tile))
            }
        };
        let orient = |[part, strip, k]: [usize; 3]| {
            if sparse_left { [part, strip, k] } else { [strip, part, k] }
        };
        let [possible, others] = [possible, others].map(|tiles| tiles.into_iter().map(orient));
        let tiling = Tiling::choose_among(planner, &class, operands, orient(tile), possible, others)?;
        let constants = Constants { sparse_left, by_column, list_size: listed };
        let operands = Operands { has_whole_steps: block.is_multiple_of(tiling.block_k), ..operands };

        let [part, strip, _] = orient([tiling.block_m, tiling.block_n, tiling.block_k]);
        let strips = config.size.div_ceil(strip);
        // The FMA loop asks less of the cache, and gains more from starting all long lines early.
        let cached_bytes = if on_matrices { CACHED_BYTES } else { 4 * CACHED_BYTES };
        let cached = (cached_bytes / (k * config.dtype.size()).max(1)).max(1).next_power_of_two();
        let swizzles = [128, 512, 2048, 8192].into_iter().filter(|&swizzle| swizzle < 4 * work.size);
        let swizzle = planner.choose(format!("{class} swizzle"), cached.min(work.size), swizzles);
        let shader = shader
            .param("block", block)
            .param("lines", head_lines)
            .param("k", k)
            .param("size", config.size)
            .param("swizzle", (swizzle / strip).min(strips).max(1));
        let product = Product::with_tiling(planner, (shader, constants), operands, tiling, longest)?;
        product.check_sum(planner, longest)?;

        let kind = if by_column { "block columns" } else { "block rows" };
        let describe_lines = || {
            let describe =
                |line: usize| [lines.span(line).start, lines.span(line).len(), line % head_lines, 0];
            lines
                .longest_first(sparsity.heads)
                .into_iter()
                .flat_map(describe)
                .map(|word| word as u32)
                .collect()
        };
        let entries = lines
            .entries
            .as_ref()
            .map(|entries| planner.table(tables, "entries by column", || entries.clone()));
        Ok(Self {
            product,
            entries: entries.transpose()?,
            lines: planner.table(tables, &format!("{kind} by head"), describe_lines)?,
            indices: config.layout.indices_table(planner, by_column)?,
            workgroups: config.batch * lines.count() * (block / part) * strips,
        })
    }

    pub fn add(&self, call: &mut Call, [a, b, c]: [&Tensor; 3]) -> Result<()> {
        call.launch(&self.product.kernel, self.workgroups)
            .bind("lines", &self.lines)
            .bind("indices", &self.indices)
            .bind_optional("entries", self.entries.as_deref())
            .bind("a", a)
            .bind("b", b)
            .bind("c", c)
            .add()
    }
}
