//! The blocks that a sparse tensor stores.

use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;
use wgsparse_gpu::host::memory::{with_room, zeroed_bytes};
use wgsparse_gpu::host::random;
use wgsparse_gpu::host::shape::{Shaped, byte_count};
use wgsparse_gpu::{Error, HostTensor, Planner, Result, Scratch, Tables};

use crate::parts::sparsity::{Sparsity, checked_count};

const BLOCKS: [usize; 4] = [16, 32, 64, 128];

/// The stored blocks of `[heads, block rows, block columns]`. A block is 16, 32, 64 or 128 wide.
///
/// Look-up tables are built and uploaded when an operator first needs them. Clones share them.
///
/// ```
/// use wgsparse::{DType, HostTensor, blocksparse::Layout};
///
/// let layout = Layout::causal(16, 3)?.repeated(2)?;
/// let dense = HostTensor::random(DType::F16, &[1, 2, 48, 48], 0, 1.0)?;
/// let sparse = layout.pack(&dense)?;
/// assert_eq!(sparse.shape(), [1, 12, 16, 16]);
/// assert_eq!(layout.unpack(&sparse)?.to_f32()[16], 0.0);
/// # Ok::<(), wgsparse::Error>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Blocks", into = "Blocks")]
pub struct Layout {
    #[doc(hidden)]
    pub sparsity: Arc<Sparsity>,
    pub(super) tables: Arc<Tables>,
}

impl Layout {
    /// The blocks whose place in `mask`, a row-major array of `shape`, is true.
    pub fn from_mask(block: usize, shape: [usize; 3], mask: &[bool]) -> Result<Self> {
        let lines = check_size(block, shape)?;
        let cols = shape[2];
        if lines.checked_mul(cols) != Some(mask.len()) {
            let problem = format!("has {} entries, which is not the shape {shape:?}", mask.len());
            return Err(Error::tensor("layout", problem));
        }
        let stored = mask.iter().filter(|&&stored| stored).count();
        Self::collect(block, shape, stored, |line| (0..cols).filter(move |col| mask[line * cols + col]))
    }

    /// One head with the diagonal of `blocks` × `blocks`.
    pub fn diagonal(block: usize, blocks: usize) -> Result<Self> {
        Self::banded(block, blocks, 0)
    }

    /// One head with the diagonal and `reach` blocks on each side of it.
    pub fn banded(block: usize, blocks: usize, reach: usize) -> Result<Self> {
        let reach = reach.min(blocks);
        Self::from_runs(block, blocks, |row| row.saturating_sub(reach)..blocks.min(row + reach + 1))
    }

    /// One head with the diagonal and all blocks below it.
    pub fn causal(block: usize, blocks: usize) -> Result<Self> {
        Self::from_runs(block, blocks, |row| 0..row + 1)
    }

    /// One head with the share `density` of `[rows, cols]` blocks, and at least one, chosen by `seed`.
    pub fn random(block: usize, [rows, cols]: [usize; 2], density: f64, seed: u32) -> Result<Self> {
        check_size(block, [1, rows, cols])?;
        if !(0.0..=1.0).contains(&density) {
            return Err(Error::invalid(format!("the density must be from 0 to 1, not {density}")));
        }
        let places = checked_count("blocks to draw from", &[rows, cols])?;
        let stored = ((density * places as f64).round() as usize).max(1).min(places);
        let rank =
            |place: usize| (random::bits(seed, (place / cols) as u32, (place % cols) as u32), place as u32);
        let mut ranks = with_room(places)?;
        ranks.extend((0..places).map(rank));
        let last = stored.checked_sub(1).map(|last| *ranks.select_nth_unstable(last).1);
        Self::collect(block, [1, rows, cols], stored, |row| {
            (0..cols).filter(move |col| Some(rank(row * cols + col)) <= last)
        })
    }

    /// All of this layout's heads, `times` over.
    pub fn repeated(&self, times: usize) -> Result<Self> {
        let [heads, rows, cols] = self.shape();
        let shape = [checked_count("heads", &[heads, times])?, rows, cols];
        check_size(self.block(), shape)?;
        Self::collect(self.block(), shape, self.stored_blocks().saturating_mul(times), |line| {
            self.sparsity.by_row.blocks(line % (heads * rows)).map(|(col, _)| col)
        })
    }

    /// A whole matrix of `side` × `side` as one block. Only the softmax takes it; `side` is a multiple of 8.
    #[doc(hidden)]
    pub fn single_block(side: usize) -> Result<Self> {
        Self::collect(side, [1; 3], 1, |_| 0..1)
    }

    fn from_runs(block: usize, blocks: usize, run: impl Fn(usize) -> Range<usize>) -> Result<Self> {
        let shape = [1, blocks, blocks];
        check_size(block, shape)?;
        Self::collect(block, shape, (0..blocks).map(|row| run(row).len()).sum(), run)
    }

    pub(crate) fn collect<Columns: Iterator<Item = usize>>(
        block: usize,
        shape: [usize; 3],
        stored: usize,
        columns: impl Fn(usize) -> Columns,
    ) -> Result<Self> {
        checked_count("rows in the stored blocks", &[stored, block])?;
        let lines = shape[0] * shape[1];
        let (mut starts, mut indices) = (with_room(lines + 1)?, with_room(stored)?);
        starts.push(0);
        for line in 0..lines {
            indices.extend(columns(line).map(|col| col as u32));
            starts.push(indices.len() as u32);
        }
        Ok(Self { sparsity: Arc::new(Sparsity::new(block, shape, starts, indices)), tables: Arc::default() })
    }

    /// The side of a block.
    pub fn block(&self) -> usize {
        self.sparsity.block
    }

    /// The heads, block rows and block columns.
    pub fn shape(&self) -> [usize; 3] {
        [self.sparsity.heads, self.sparsity.rows, self.sparsity.cols]
    }

    /// How many blocks are stored, over all heads.
    pub fn stored_blocks(&self) -> usize {
        self.sparsity.stored()
    }

    /// The head, block row and block column of each stored block, in the order of storage.
    pub fn positions(&self) -> impl Iterator<Item = [usize; 3]> {
        self.sparsity.positions()
    }

    /// The shape of a sparse tensor: `[batch, stored blocks, block, block]`.
    pub fn sparse_shape(&self, batch: usize) -> [usize; 4] {
        [batch, self.stored_blocks(), self.block(), self.block()]
    }

    /// The shape of a dense tensor: `[batch, heads, rows, columns]`.
    pub fn dense_shape(&self, batch: usize) -> [usize; 4] {
        let [rows, cols] = self.sparsity.extent();
        [batch, self.sparsity.heads, rows, cols]
    }

    /// The blocks from one sparse matrix of a batch to the next. Zero where there is no next, so that layouts share
    /// a kernel with fixed sizes.
    pub(super) fn batch_stride(&self, batch: usize) -> usize {
        if batch > 1 { self.stored_blocks() } else { 0 }
    }

    /// Each stored block's position along its block row, or along its block column, in that order.
    pub(super) fn indices_table(&self, planner: &mut Planner, by_column: bool) -> Result<Scratch> {
        let name = if by_column { "indices by column" } else { "indices" };
        planner.table(&self.tables, name, || self.sparsity.lines(by_column).indices.clone())
    }

    /// Takes the stored blocks out of a dense `[batch, heads, rows, columns]`.
    pub fn pack(&self, dense: &HostTensor) -> Result<HostTensor> {
        let [batch, ..] = dense.dims::<4>("dense", "[Z, H, rows, columns]")?;
        let (dtype, shape) = (dense.dtype(), self.sparse_shape(batch));
        dense.require("dense", dtype, &self.dense_shape(batch))?;
        let (from, mut to) = (dense.bytes(), zeroed_bytes(byte_count(dtype, &shape)?)?);
        for (row, place) in to.chunks_mut(self.block() * dtype.size()).zip(self.dense_places(batch)) {
            row.copy_from_slice(&from[place * dtype.size()..][..row.len()]);
        }
        HostTensor::from_bytes(dtype, &shape, to)
    }

    /// Spreads a sparse tensor over a dense one that is zero elsewhere.
    pub fn unpack(&self, sparse: &HostTensor) -> Result<HostTensor> {
        self.unpack_over(sparse, 0.0)
    }

    /// Like [`unpack`](Self::unpack), with `background` in place of zero.
    #[doc(hidden)]
    pub fn unpack_over(&self, sparse: &HostTensor, background: f64) -> Result<HostTensor> {
        let [batch, ..] = sparse.dims::<4>("sparse", "[Z, stored blocks, block, block]")?;
        let (dtype, shape) = (sparse.dtype(), self.dense_shape(batch));
        sparse.require("sparse", dtype, &self.sparse_shape(batch))?;
        let mut to = zeroed_bytes(byte_count(dtype, &shape)?)?;
        if background != 0.0 {
            let row = HostTensor::from_f64(dtype, &[self.block()], &vec![background; self.block()])?;
            let row = row.bytes();
            to.chunks_mut(row.len()).for_each(|part| part.copy_from_slice(&row));
        }
        for (row, place) in sparse.bytes().chunks(self.block() * dtype.size()).zip(self.dense_places(batch)) {
            to[place * dtype.size()..][..row.len()].copy_from_slice(row);
        }
        HostTensor::from_bytes(dtype, &shape, to)
    }

    /// The offset in the dense tensor of each row of the sparse one.
    fn dense_places(&self, batch: usize) -> impl Iterator<Item = usize> {
        let ([_, heads, rows, cols], block) = (self.dense_shape(batch), self.block());
        let blocks = (0..batch).flat_map(move |z| self.positions().map(move |position| (z, position)));
        blocks.flat_map(move |(z, [head, row, col])| {
            (0..block).map(move |i| ((z * heads + head) * rows + row * block + i) * cols + col * block)
        })
    }
}

/// Gives the block rows of all heads.
fn check_size(block: usize, [heads, rows, cols]: [usize; 3]) -> Result<usize> {
    if !BLOCKS.contains(&block) {
        return Err(Error::invalid(format!("the block must be 16, 32, 64 or 128, not {block}")));
    }
    checked_count("rows in the layout", &[heads, rows, block])?;
    checked_count("columns in the layout", &[heads, cols, block])?;
    Ok(heads * rows)
}

impl std::fmt::Debug for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Layout({} of {:?} blocks of {})", self.stored_blocks(), self.shape(), self.block())
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.sparsity == other.sparsity
    }
}

/// A layout as it is serialized.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Blocks {
    block: usize,
    shape: [usize; 3],
    positions: Vec<[usize; 3]>,
}

impl From<Layout> for Blocks {
    fn from(layout: Layout) -> Self {
        Self { block: layout.block(), shape: layout.shape(), positions: layout.positions().collect() }
    }
}

impl TryFrom<Blocks> for Layout {
    type Error = Error;

    fn try_from(Blocks { block, shape, positions }: Blocks) -> Result<Self> {
        check_size(block, shape)?;
        let is_inside = |position: &[usize; 3]| position.iter().zip(shape).all(|(&index, side)| index < side);
        if !(positions.iter().all(is_inside) && positions.is_sorted_by(|before, after| before < after)) {
            return Err(Error::tensor(
                "layout",
                format!("its positions must ascend within the shape {shape:?}"),
            ));
        }
        let start = |line| positions.partition_point(|[head, row, _]| head * shape[1] + row < line);
        Self::collect(block, shape, positions.len(), |line| {
            positions[start(line)..start(line + 1)].iter().map(|&[.., col]| col)
        })
    }
}
