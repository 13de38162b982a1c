//! The products of a pattern that is made of whole blocks. They are the block-sparse ones, on a copy of the values.

use serde::Serialize;
use wgsparse_gpu::{Call, Kernel, Operator, Planner, Result, Scratch, Shader, Tensor};

use super::sizes::{Pieces, Sizes};
use crate::blocksparse::{Layout, MatmulConfig, MatmulKernels, MatmulTensors, Mode};
use crate::parts::sparsity::Sparsity;

const BLOCKS: [usize; 3] = [64, 32, 16];
const THREADS: usize = 128;

/// The layout of the largest blocks that hold exactly the pattern's entries, if its rows list them in order.
pub(super) fn find_layout(pattern: &Sparsity) -> Option<Layout> {
    let rows = &pattern.by_row;
    let row = |line: usize| &rows.indices[rows.span(line)];
    let is_made_of = |&block: &usize| {
        let is_run = |run: &[u32]| {
            run.len() == block
                && (run[0] as usize).is_multiple_of(block)
                && run[block - 1] - run[0] == block as u32 - 1
        };
        let is_in_runs =
            |cols: &[u32]| cols.is_sorted_by(|one, next| one < next) && cols.chunks(block).all(is_run);
        pattern.extent().iter().all(|side| side.is_multiple_of(block))
            && (0..pattern.rows).all(|line| {
                if line % block == 0 { is_in_runs(row(line)) } else { row(line) == row(line - 1) }
            })
    };
    let block = BLOCKS.into_iter().find(is_made_of)?;
    let (shape, stored) =
        ([1, pattern.rows / block, pattern.cols / block], pattern.stored() / (block * block));
    let columns = |line| row(line * block).iter().step_by(block).map(|&col| col as usize / block);
    Layout::collect(block, shape, stored, columns).ok()
}

pub(super) struct BlockProduct {
    config: MatmulConfig,
    product: MatmulKernels,
    mover: Kernel,
    places: Scratch,
    blocks: Scratch,
}

/// The compile-time parameters of `shaders/csr/move_blocks.wgsl`.
#[derive(Serialize)]
struct Constants {
    threads: usize,
    block: usize,
    fills_blocks: bool,
}

impl BlockProduct {
    /// `transposed` is said of the sparse operand in [`Mode::Dsd`].
    pub fn plan(
        planner: &mut Planner,
        name: &'static str,
        sizes: Sizes,
        pieces: Pieces,
        mode: Mode,
        transposed: bool,
    ) -> Result<Self> {
        let Sizes { pattern, batch, k } = sizes;
        let layout = pattern.layout().expect("the path is offered only then");
        let config = MatmulConfig::new(planner.dtype(), mode, layout, k);
        let config = MatmulConfig { batch, trans_a: transposed, trans_b: mode == Mode::Sdd, ..config };
        let product = MatmulKernels::named(planner, &config, name)?;
        let blocks = planner.scratch("values in blocks", config.dtype, &layout.sparse_shape(batch))?;
        let block = layout.block();
        let shader = Shader::new("move blocks", "csr/move_blocks.wgsl")
            .constants(Constants { threads: THREADS, block, fills_blocks: mode == Mode::Dsd })
            .spanning("values", pieces.values)
            .spanning("blocks", blocks.pieces());
        let places = planner.table(&pattern.tables, "places of the blocks", || {
            let spans = layout.sparsity.by_row.spans();
            let places = spans.flat_map(|span| {
                (0..span.len())
                    .flat_map(move |place| [(span.start * block + place) * block, span.len() * block])
            });
            places.map(|word| word as u32).collect()
        })?;
        Ok(Self { config, product, mover: planner.kernel(shader)?, places, blocks })
    }

    pub fn add_spmm(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        self.add_move(call, values)?;
        self.product.dispatch(&self.config, call, &MatmulTensors { a: &self.blocks, b, c })
    }

    pub fn add_sddmm(&self, call: &mut Call, a: &Tensor, b: &Tensor, values: &Tensor) -> Result<()> {
        self.product.dispatch(&self.config, call, &MatmulTensors { a, b, c: &self.blocks })?;
        self.add_move(call, values)
    }

    fn add_move(&self, call: &mut Call, values: &Tensor) -> Result<()> {
        let chunks = values.rows() * (values.cols() / self.config.dtype.per_chunk());
        call.launch(&self.mover, chunks.div_ceil(THREADS))
            .bind("places", &self.places)
            .bind("values", values)
            .bind("blocks", &self.blocks)
            .param("stored", self.config.layout.stored_blocks())
            .param("chunks", chunks)
            .add()
    }
}
