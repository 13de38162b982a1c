//! What a tiling needs of a device's registers and shared memory, and whether it fits.

use serde::Serialize;
use wgsparse_gpu::quant::Packing;
use wgsparse_gpu::{Capabilities, DType};

use super::{MainLoop, Operands, Tiling, skinny};

/// A thread keeps its accumulators and its prefetched chunks in registers. Past these counts they would spill.
const MOST_ACCUMULATORS: usize = 128;
const MOST_PREFETCHED_WORDS: usize = 80;
/// Quantized weights need more steps in flight for the same bytes.
const MOST_PACKED_WORDS: usize = 112;
/// A direct tile of this many rows is held up by its instructions, and takes most of a core's registers.
pub(super) const TALL: usize = 64;
/// The side of a fragment in the FMA loop.
const FMA_SIZE: usize = 4;
/// The k that a quad loads with one chunk in each lane.
pub(super) const QUAD_K: usize = 32;
/// The columns of a subgroup in the stationary loop.
const STATIONARY_COLS: usize = 64;
/// A wider subtile would cost more shared memory than it saves in barriers.
const WIDEST_SUBTILE: usize = 128;

/// One copy of the loop.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Shape {
    pub m: usize,
    pub k: usize,
    /// Whether the direct loop holds one step of its streamed operand while it loads the next.
    prefetches_twice: bool,
    /// The registers that a thread's loads fill.
    #[serde(skip)]
    pub prefetched_words: usize,
    #[serde(skip)]
    smem_chunks: usize,
}

/// The part of a tile that passes through shared memory at once, in `shaders/lib/epilogue/smem.wgsl`.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Subtile {
    subtile_cols: usize,
    acc_chunks: usize,
}

pub(super) struct Geometry {
    pub tiling: Tiling,
    pub dtype: DType,
    pub operands: Operands,
    pub threads: usize,
    pub shapes: Vec<Shape>,
    pub subtile: Subtile,
}

impl Geometry {
    /// `None` if the tiling breaks an assumption of its loop or a limit of the device.
    pub fn new(
        tiling: Tiling,
        capabilities: &Capabilities,
        dtype: DType,
        operands: Operands,
    ) -> Option<Self> {
        let operands = operands.in_loop(tiling.main_loop);
        let lanes = if tiling.mma_size.is_some() { *capabilities.matrix_lanes()?.end() } else { 1 };
        let threads = tiling.subgroups[0] * tiling.subgroups[1] * lanes;
        let mut geometry =
            Self { tiling, dtype, operands, threads, shapes: Vec::new(), subtile: Subtile::default() };
        if !geometry.suits_its_loop(capabilities)
            || geometry.accumulators() > MOST_ACCUMULATORS * threads
            || threads > capabilities.workgroup_threads
        {
            return None;
        }

        if tiling.main_loop == MainLoop::Skinny {
            let (k, smem_chunks) = (tiling.block_k, skinny::smem_chunks(tiling, operands));
            let shape = |m| Shape { m, k, prefetches_twice: false, prefetched_words: 0, smem_chunks };
            geometry.shapes.extend(tiling.row_counts().map(shape));
            return (geometry.workgroup_bytes() <= capabilities.workgroup_bytes).then_some(geometry);
        }
        let room = (capabilities.workgroup_bytes - operands.reserved_bytes) / 16;
        let is_direct = tiling.main_loop == MainLoop::Direct;
        let most_words =
            if is_direct && operands.is_packed() { MOST_PACKED_WORDS } else { MOST_PREFETCHED_WORDS };
        for m in tiling.row_counts() {
            let longer_step = (is_direct && m < tiling.block_m).then_some(2 * tiling.block_k);
            let mut shapes =
                longer_step.into_iter().chain([tiling.block_k]).filter_map(|k| geometry.shape(m, k));
            let shape =
                shapes.find(|shape| shape.smem_chunks <= room && shape.prefetched_words <= most_words)?;
            geometry.shapes.push(shape);
        }
        if let (Some(side), MainLoop::Smem) = (tiling.mma_size, tiling.main_loop) {
            // With amended SPIR-V a subtile takes the operands' place, and outgrows it only if even the narrowest does.
            let used = geometry.smem_chunks();
            let sizes = if capabilities.takes_spirv { [used, room] } else { [room - used; 2] };
            geometry.subtile = geometry.widest_subtile(side, sizes)?;
        }
        (geometry.smem_chunks() <= room).then_some(geometry)
    }

    /// The columns of all results together.
    pub fn width(&self) -> usize {
        self.tiling.block_n * self.operands.rights()
    }

    /// Of the whole workgroup. The stationary loop has one fragment's rows at a time.
    pub fn accumulators(&self) -> usize {
        let rows = self.tiling.mma_size.filter(|_| self.tiling.main_loop == MainLoop::Stationary);
        rows.unwrap_or(self.tiling.block_m) * self.width()
    }

    /// The copy of the loop that takes most tiles of a product of `rows` rows.
    pub fn shape_for(&self, rows: usize) -> Shape {
        self.shapes[self.shapes.partition_point(|shape| shape.m < rows.min(self.tiling.block_m))]
    }

    pub fn smem_chunks(&self) -> usize {
        // Each row has a spare chunk.
        let gathered = self.operands.gathered_rows * (self.tiling.block_n / self.dtype.per_chunk() + 1);
        self.shapes.iter().map(|shape| shape.smem_chunks).fold(gathered, usize::max)
    }

    pub fn workgroup_bytes(&self) -> usize {
        16 * self.smem_chunks().max(self.subtile.acc_chunks) + self.operands.reserved_bytes
    }

    /// What the loop's file states as `const_assert`s.
    fn suits_its_loop(&self, capabilities: &Capabilities) -> bool {
        let Tiling { block_n, block_k, subgroups: [down, across], mma_size, main_loop, least_m, .. } =
            self.tiling;
        let Some(side) = mma_size else {
            return block_n == 8 * across && least_m.is_multiple_of(8) && least_m.is_multiple_of(down);
        };
        let can_stream = capabilities.has_quad_layout
            && block_n <= 2 * across * side
            && block_k.is_multiple_of(2 * QUAD_K)
            && (block_k.is_power_of_two() || !self.operands.is_packed());
        let suits = match main_loop {
            MainLoop::Smem => true,
            MainLoop::Skinny => {
                return capabilities.has_quad_layout && skinny::suits(self.tiling, self.operands);
            }
            MainLoop::Direct if self.operands.right_mn_major => {
                can_stream && (down, block_n) == (1, 2 * across * side)
            }
            MainLoop::Direct => can_stream && down == 1,
            MainLoop::DirectLeft => can_stream && across == 1,
            MainLoop::Stationary => {
                capabilities.has_quad_layout
                    && (down, block_n) == (1, across * STATIONARY_COLS)
                    // The right fragments of a longer sum would not stay in a thread's registers.
                    && [QUAD_K, 2 * QUAD_K].contains(&block_k)
                    && self.operands.most_k.is_some_and(|most| most <= block_k)
            }
        };
        suits
            && self.operands.suit(main_loop)
            && least_m.is_multiple_of(down * side)
            && block_n.is_multiple_of(across * side)
            && block_k.is_multiple_of(side)
    }

    fn shape(&self, m: usize, k: usize) -> Option<Shape> {
        let Tiling { block_m, block_n, subgroups: [down, across], mma_size, main_loop, .. } = self.tiling;
        let Operands { left_mn_major, right_mn_major, packings, .. } = self.operands;
        if mma_size.is_none() && left_mn_major && !m.is_multiple_of(FMA_SIZE * down) {
            return None;
        }
        let mut shape = Shape { m, k, prefetches_twice: false, prefetched_words: 0, smem_chunks: 0 };
        if main_loop == MainLoop::Stationary {
            return Some(shape);
        }
        let buffers = if main_loop == MainLoop::Smem { 1 } else { 2 };
        let left = (m, down, left_mn_major, None, main_loop == MainLoop::DirectLeft);
        let right = |packing| (block_n, across, right_mn_major, packing, main_loop == MainLoop::Direct);
        let rights = packings.into_iter().take(self.operands.rights()).map(right);
        for (mn, subgroups, is_mn_major, packing, is_streamed) in [left].into_iter().chain(rights) {
            if is_streamed {
                // One load takes up to four chunks of quantized weights, which share their scale.
                let chunks = if packing.is_some() { (k / QUAD_K).min(4) } else { 1 };
                let slices = k / (chunks * QUAD_K);
                // A short tile has registers for two steps, and so has any tile for one slice of quantized weights.
                shape.prefetches_twice =
                    if packing.is_some() { slices == 1 } else { block_m >= TALL && m < block_m };
                // The second step of a short tile is not counted: it takes the registers of the missing accumulators.
                let held_slices = if shape.prefetches_twice { slices.max(2) } else { slices };
                shape.prefetched_words += held_slices * (mn / subgroups / 8) * load_words(packing, chunks);
            } else {
                let (loads, chunks) = self.smem_operand([mn, k], is_mn_major)?;
                shape.prefetched_words += loads * load_words(packing, 1);
                shape.smem_chunks += buffers * chunks;
            }
        }
        Some(shape)
    }

    /// A thread's loads of an operand and its chunks of shared memory, if the threads can share its rows evenly.
    fn smem_operand(&self, [mn, k]: [usize; 2], is_mn_major: bool) -> Option<(usize, usize)> {
        let (rows, length) = if is_mn_major { (k, mn) } else { (mn, k) };
        let row_chunks = length / self.dtype.per_chunk();
        // The FMA loop keeps f32. For matrix units each row has a spare chunk.
        let chunks = if self.tiling.mma_size.is_some() { rows * (row_chunks + 1) } else { mn * k / 4 };
        (length.is_multiple_of(8) && self.threads.is_multiple_of(row_chunks))
            .then(|| ((rows * row_chunks).div_ceil(self.threads), chunks))
    }

    /// The widest within `wanted` chunks, or else the narrowest if it is within `most`.
    fn widest_subtile(&self, side: usize, [wanted, most]: [usize; 2]) -> Option<Subtile> {
        let (block_n, rights) = (self.tiling.block_n, self.operands.rights());
        let [rows, least] = self.tiling.subgroups.map(|count| count * side);
        let widths = (least..=block_n)
            .rev()
            .filter(|cols| cols.is_multiple_of(least) && block_n.is_multiple_of(*cols));
        let mut subtiles =
            widths.map(|cols| Subtile { subtile_cols: cols, acc_chunks: rows * (cols * rights / 4 + 2) });
        subtiles.find(|&Subtile { subtile_cols, acc_chunks }| match subtile_cols == least {
            true => acc_chunks <= most,
            false => acc_chunks <= wanted && subtile_cols * rights <= WIDEST_SUBTILE,
        })
    }
}

/// The registers that one load of this many chunks fills.
fn load_words(packing: Option<Packing>, chunks: usize) -> usize {
    packing.map_or(4 * chunks, |packing| (chunks * packing.bits).div_ceil(4) + 2)
}
