//! sdd: the product of two dense operands at the stored blocks.

use serde::Serialize;
use std::ops::Range;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::MatmulConfig;
use crate::parts::gemm::{Operands, Product, Tiling, coarse, suits_matrices};
use crate::parts::sparsity::Sparsity;
use crate::parts::team::Team;

const SIDES: [usize; 4] = [16, 32, 64, 128];
const NOT_STORED: u32 = u32::MAX;
/// About the subgroups of a product that a large GPU runs at once.
const DEVICE_SUBGROUPS: usize = 1056;
/// A shorter split of the sum does not repay the dispatch that reduces the splits.
const LEAST_SPLIT: usize = 256;
const MOST_SPLITS: usize = 64;
const REDUCE_THREADS: usize = 128;

pub(super) struct SparseResult {
    product: Product,
    patches: Scratch,
    patch_count: usize,
    workgroups: usize,
    split_k: usize,
    reduce: Option<(Kernel, Scratch)>,
}

#[derive(Serialize)]
struct Constants {
    is_split: bool,
}

#[derive(Serialize)]
struct ReduceConstants {
    splits: usize,
    threads: usize,
}

/// Neighbouring block rows of one head, and the block columns that any of them stores.
struct RowGroup {
    head: usize,
    rows: Range<usize>,
    columns: Vec<u32>,
}

fn row_groups(sparsity: &Sparsity, height: usize) -> impl Iterator<Item = RowGroup> {
    let firsts = (0..sparsity.heads)
        .flat_map(move |head| (0..sparsity.rows).step_by(height).map(move |row| (head, row)));
    firsts.map(move |(head, first)| {
        let rows = first..sparsity.rows.min(first + height);
        let [start, end] =
            [rows.start, rows.end].map(|row| sparsity.by_row.starts[head * sparsity.rows + row] as usize);
        let mut columns = sparsity.by_row.indices[start..end].to_vec();
        columns.sort();
        columns.dedup();
        RowGroup { head, rows, columns }
    })
}

pub(super) fn count_patches(sparsity: &Sparsity, [height, width]: [usize; 2]) -> usize {
    row_groups(sparsity, height).map(|group| group.columns.len().div_ceil(width)).sum()
}

/// The table that `shaders/blocksparse/sparse_result.wgsl` describes.
fn patch_table(sparsity: &Sparsity, [height, width]: [usize; 2]) -> Vec<u32> {
    let mut words = Vec::new();
    for RowGroup { head, rows, columns } in row_groups(sparsity, height) {
        for columns in columns.chunks(width) {
            let padded = |list: Vec<u32>| list.into_iter().chain(std::iter::repeat(NOT_STORED)).take(width);
            words.extend([head, rows.start, rows.len(), columns.len()].map(|word| word as u32));
            words.extend(padded(columns.to_vec()));
            for row in rows.start..rows.start + height {
                let span =
                    if row < rows.end { sparsity.by_row.span(head * sparsity.rows + row) } else { 0..0 };
                let stored = &sparsity.by_row.indices[span.clone()];
                let entry =
                    |col| stored.binary_search(col).map_or(NOT_STORED, |place| (span.start + place) as u32);
                words.extend(padded(columns.iter().map(entry).collect()));
            }
        }
    }
    words
}

/// The time of one tile for each k, in multiply-adds: its products, its loads, and a share for its barriers.
fn tile_cost([rows, cols]: [usize; 2], on_matrices: bool) -> usize {
    let (load, fixed) = if on_matrices { (80, 4096) } else { (13, 256) };
    let cost = rows * cols + load * (rows + cols) + fixed;
    if on_matrices && !is_narrow([rows, cols]) { cost * 4 / 3 } else { cost }
}

/// Whether two workgroups share a core with steps of 64. Others take shorter and slower steps.
fn is_narrow([rows, cols]: [usize; 2]) -> bool {
    rows + cols <= 160
}

/// The shapes of tile to choose from.
fn shapes(block: usize) -> impl Iterator<Item = [usize; 2]> {
    let sides = SIDES.into_iter().filter(move |&side| side >= block.min(64));
    let shapes = sides.clone().flat_map(move |rows| sides.clone().map(move |cols| [rows, cols]));
    // A smaller tile leaves most of a subgroup idle.
    shapes.filter(|[rows, cols]| rows * cols >= 32 * 32)
}

/// A shape with the steps worth trying for a sum of `k` terms, the built-in one first.
fn with_steps(shape @ [rows, cols]: [usize; 2], k: usize, on_matrices: bool) -> [[usize; 3]; 3] {
    let steps = match (on_matrices, is_narrow(shape)) {
        (true, true) => [64, 32, 128],
        (true, false) => [32, 64, 16],
        (false, _) => [16, 32, 8],
    };
    steps.map(|step| [rows, cols, step.min(k.max(16))])
}

/// Tiles for this layout, the built-in one first: the cheapest shapes, each with the steps worth trying.
fn ranked_tiles(sparsity: &Sparsity, k: usize, on_matrices: bool) -> Vec<[usize; 3]> {
    // A short sum is mostly its stores, which want more workgroups at once.
    let tallest = if k <= 64 { 64 } else { 128 };
    let mut shapes: Vec<_> = shapes(sparsity.block).filter(|&[rows, _]| rows <= tallest).collect();
    shapes.sort_by_cached_key(|&shape| {
        let (patch, parts) = cover(sparsity.block, shape);
        (count_patches(sparsity, patch) * parts) as u64 * tile_cost(shape, on_matrices) as u64
    });
    shapes.into_iter().take(4).flat_map(|shape| with_steps(shape, k, on_matrices)).collect()
}

/// All that [`ranked_tiles`] may put first for this block.
fn possible_tiles(block: usize, on_matrices: bool) -> Vec<[usize; 3]> {
    shapes(block).flat_map(|shape| [16, 32, 64].map(|k| with_steps(shape, k, on_matrices)[0])).collect()
}

/// The blocks down and across one patch, and the tiles that share it.
fn cover(block: usize, tile: [usize; 2]) -> ([usize; 2], usize) {
    (tile.map(|side| side.div_ceil(block)), tile.iter().map(|&side| block.div_ceil(side)).product())
}

/// The built-in number of splits of the sum: what fills the device once.
fn default_splits(subgroups: usize, k: usize) -> usize {
    (DEVICE_SUBGROUPS / subgroups.max(1)).min(k / LEAST_SPLIT).clamp(1, MOST_SPLITS)
}

impl SparseResult {
    pub fn plan(
        planner: &mut Planner,
        config: &MatmulConfig,
        shader: Shader,
        operands: Operands,
    ) -> Result<Self> {
        let (sparsity, block, k) = (&*config.layout.sparsity, config.layout.block(), config.size);
        let on_matrices = suits_matrices(planner, k, 1);
        let operands = Operands { result_inputs: true, avoids_matrices: !on_matrices, ..operands };
        let (blocks, length) = (coarse(config.batch * sparsity.stored()), coarse(sparsity.by_row.typical()));
        let class =
            format!("blocksparse sdd {} {blocks}x{block}x{} row={length}", operands.orientation(), coarse(k));
        let (tiles, possible) = match planner.capabilities().software {
            // Compilation is most of a software driver's time, so every problem shares one small tile.
            true if on_matrices => (vec![[16, 16, 16], [32, 32, 16]], vec![]),
            true => (vec![[32, 32, 8], [16, 32, 8]], vec![]),
            false => (ranked_tiles(sparsity, coarse(k), on_matrices), possible_tiles(block, on_matrices)),
        };
        let tiling = Tiling::choose_among(planner, &class, operands, tiles[0], possible, tiles)?;
        let (patch, parts) = cover(block, [tiling.block_m, tiling.block_n]);
        let patch_count = count_patches(sparsity, patch);
        let tiles = config.batch * patch_count * parts;

        let lanes = if on_matrices { 1 } else { Team::SUBGROUP_LANES };
        let subgroups = tiles * (tiling.subgroups[0] * tiling.subgroups[1]).div_ceil(lanes);
        let worthwhile = |&splits: &usize| {
            splits == 1 || (splits * subgroups <= 16 * DEVICE_SUBGROUPS && splits * tiling.block_k <= k)
        };
        let candidates = [1, 2, 3, 4, 6, 8, 12, 16, 32].into_iter().filter(worthwhile);
        let splits = planner.choose(format!("{class} split-K"), default_splits(subgroups, k), candidates);
        let split_k = k.div_ceil(splits).next_multiple_of(tiling.block_k).max(1);
        let splits = k.div_ceil(split_k).max(1);

        let shape = config.layout.sparse_shape(config.batch);
        let partials = (splits > 1 && tiles > 0)
            .then(|| {
                planner.scratch("partial sums", DType::F32, &[splits * shape[0], shape[1], block, block])
            })
            .transpose()?;
        let shader = match &partials {
            Some(partials) => (shader.spanning("c", partials.pieces()), Constants { is_split: true }),
            None => (shader, Constants { is_split: false }),
        };
        let product = Product::with_tiling(planner, shader, operands, tiling, split_k)?;
        product.check_sum(planner, split_k)?;
        let mut reduce = None;
        if let Some(partials) = partials {
            let shader = Shader::new("reduce splits", "blocksparse/reduce_splits.wgsl")
                .constants(ReduceConstants { splits, threads: REDUCE_THREADS })
                .spanning("partials", partials.pieces())
                .spanning("c", planner.pieces("c", &shape)?)
                .detail(format_args!("{splits} splits"));
            reduce = Some((planner.kernel(shader)?, partials));
        }
        let name = format!("patches of {patch:?} blocks");
        let patches = planner.table(&config.layout.tables, &name, || patch_table(sparsity, patch))?;
        Ok(Self { product, patches, patch_count, workgroups: splits * tiles, split_k, reduce })
    }

    pub fn add(&self, call: &mut Call, config: &MatmulConfig, [a, b, c]: [&Tensor; 3]) -> Result<()> {
        let [batch, heads, m, n] = config.layout.dense_shape(config.batch);
        call.launch(&self.product.kernel, self.workgroups)
            .bind("patches", &self.patches)
            .bind("a", a)
            .bind("b", b)
            .bind("c", self.reduce.as_ref().map_or(c, |(_, partials)| partials))
            .param("block", config.layout.block())
            .param("batch", batch)
            .param("heads", heads)
            .param("stored", config.layout.stored_blocks())
            .param("patches", self.patch_count)
            .param("m", m)
            .param("n", n)
            .param("k", config.size)
            .param("split_k", self.split_k)
            .add()?;
        let Some((kernel, partials)) = &self.reduce else { return Ok(()) };
        let launch = call.launch(kernel, (c.rows() * c.cols() / 8).div_ceil(REDUCE_THREADS));
        launch.bind("partials", partials).bind("c", c).param("block", c.cols()).add()
    }
}
