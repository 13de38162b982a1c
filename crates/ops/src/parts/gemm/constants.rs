//! The constants of a kernel that includes `shaders/lib/gemm.wgsl`. Each field is there under its name in capitals.

use serde::Serialize;
use wgsparse_gpu::Capabilities;

use super::geometry::{Geometry, Shape, Subtile, TALL};
use super::skinny::Skinny;
use super::{MainLoop, Operands, SWIZZLE, Tiling};
use crate::parts::long_sums::Promotion;

#[derive(Serialize)]
pub(super) struct Constants<'a, Own> {
    /// The tile, and the k of a step.
    block_m: usize,
    block_n: usize,
    block_k: usize,
    /// The subgroups down and across the tile. In the FMA loop they are threads.
    subgroups_m: usize,
    subgroups_n: usize,
    threads: usize,
    /// The side of a fragment on matrix units.
    mma_size: Option<usize>,
    main_loop: MainLoop,
    /// Whether it is the left operand that the direct loop takes straight into fragments.
    direct_left: bool,
    /// Whether the direct loop may take many steps.
    has_long_sums: bool,
    /// The copies of the loop, from the shortest to the whole tile.
    shapes: &'a [Shape],
    /// What the operands need of shared memory.
    smem_chunks: usize,
    /// The right operands that are quantized, and whether there is one.
    packed: Vec<&'static str>,
    is_packed: bool,
    /// Whether decoded weights take the element type, to become an operand.
    rounds_weights: bool,
    /// The values of `tile.piece` that a right operand's loads branch on.
    right_branches: usize,
    /// Whether the whole tile has a copy of the direct loop for each piece of the right operand.
    copies_for_pieces: bool,
    /// Whether the driver has a loop budget, which a loop over the masks would use up.
    unrolls_masks: bool,
    swizzle: usize,
    #[serde(flatten)]
    skinny: Option<Skinny>,
    #[serde(flatten)]
    subtile: Subtile,
    #[serde(flatten)]
    promotion: Promotion,
    #[serde(flatten)]
    operands: Operands,
    /// Those of the kernel itself.
    #[serde(flatten)]
    own: Own,
}

impl<'a, Own> Constants<'a, Own> {
    /// For sums of up to `terms` terms.
    pub fn new(geometry: &'a Geometry, capabilities: &Capabilities, terms: usize, own: Own) -> Self {
        let Geometry { tiling, dtype, operands, threads, ref shapes, subtile } = *geometry;
        let Tiling { block_m, block_n, block_k, subgroups, mma_size, main_loop, .. } = tiling;
        let rights = ["right", "second"].into_iter().zip(operands.packings);
        let fma_trips = if mma_size.is_none() { terms.div_ceil(block_k) } else { 0 };
        Self {
            block_m,
            block_n,
            block_k,
            subgroups_m: subgroups[0],
            subgroups_n: subgroups[1],
            threads,
            mma_size,
            main_loop,
            direct_left: main_loop == MainLoop::DirectLeft,
            has_long_sums: main_loop == MainLoop::Direct && terms >= 1024,
            shapes,
            smem_chunks: geometry.smem_chunks(),
            packed: rights.filter_map(|(name, packing)| packing.map(|_| name)).collect(),
            is_packed: operands.is_packed(),
            rounds_weights: operands.is_packed() && mma_size.is_some() && main_loop != MainLoop::Skinny,
            right_branches: operands.right_branches(),
            copies_for_pieces: main_loop == MainLoop::Direct && block_m >= TALL && operands.right_pieces > 1,
            unrolls_masks: capabilities.loop_budget.is_some(),
            swizzle: SWIZZLE,
            skinny: (main_loop == MainLoop::Skinny).then(|| Skinny::new(tiling, operands, terms)),
            subtile,
            promotion: Promotion::of(dtype, fma_trips, block_k),
            operands,
            own,
        }
    }
}
