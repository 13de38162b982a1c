//! The constants of attention's kernels. Each field is there under its name in capitals.

use serde::Serialize;
use wgsparse_gpu::{Capabilities, DType, QUAD_SIDE};

use super::role::Role;
use super::tiling::{MainLoop, Tiling};
use super::{AttentionConfig, Order};
use crate::parts::team::Team;

/// What every kernel knows.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Shared {
    head_size: usize,
    /// The side of the layout's blocks, or zero without one.
    layout_block: usize,
    by_tokens: bool,
    has_softcap: bool,
    has_sinks: bool,
    results: &'static [&'static str],
    result_count: usize,
    is_forward: bool,
    /// Whether it is the first dq kernel, or the second.
    measures: bool,
    is_careful: bool,
    has_dk: bool,
    has_dv: bool,
    /// Whether weights take the element type to become a product's operand, and whether they do so by truncation.
    rounds_weights: bool,
    truncates_weights: bool,
}

impl Shared {
    pub fn new(config: &AttentionConfig, role: Role, tiling: Tiling) -> Self {
        let results = role.results();
        Self {
            head_size: config.head_size,
            layout_block: config.layout.as_ref().map_or(0, |layout| layout.block()),
            by_tokens: config.order == Order::Tokens,
            has_softcap: config.softcap.is_some(),
            has_sinks: config.has_sinks,
            results,
            result_count: results.len(),
            is_forward: role == Role::Forward,
            measures: role == Role::Dq,
            is_careful: role == Role::CarefulDq,
            has_dk: results.contains(&"dk"),
            has_dv: results.contains(&"dv"),
            rounds_weights: tiling.main_loop != MainLoop::Fma,
            truncates_weights: tiling.has_scores_in_registers() && config.dtype == DType::Bf16,
        }
    }

    /// The threads that divide a head among them, eight elements each.
    pub fn head_threads(self) -> usize {
        (self.head_size / 8).next_power_of_two()
    }
}

/// Of a kernel whose teams own rows.
#[derive(Serialize)]
pub(super) struct TeamConstants {
    #[serde(flatten)]
    shared: Shared,
    #[serde(flatten)]
    team: Team,
    head_threads: usize,
}

impl TeamConstants {
    pub fn new(shared: Shared, team: Team) -> Self {
        Self { shared, team, head_threads: shared.head_threads() }
    }
}

/// Of a kernel that includes `shaders/attention/loop.wgsl`.
#[derive(Serialize)]
pub(super) struct LoopConstants {
    #[serde(flatten)]
    shared: Shared,
    by_keys: bool,
    row_tensors: &'static [&'static str],
    row_tensor_count: usize,
    col_tensors: [&'static str; 2],
    /// The columns' heads that share a key head.
    col_heads: usize,
    /// Whether a part of the scale is applied to the scores, and not within the exponentials.
    has_factor: bool,
    /// Whether there is a mask, and whether it differs between sequences and between heads.
    has_mask: bool,
    masks_by_sequence: bool,
    masks_by_head: bool,
    /// Whether every tile leaves partial sums, so that the kernel binds no result.
    always_reduces: bool,
    most_passes: usize,

    main_loop: MainLoop,
    /// The rows that are multiplied, and the most of them that a tile has.
    block_m: usize,
    tile_rows: usize,
    block_n: usize,
    /// The subgroups that share a tile's rows. In the FMA loop they are threads.
    subgroups_m: usize,
    workgroup_tiles: usize,
    subgroup_splits: usize,
    threads: usize,
    head_threads: usize,
    mma_size: Option<usize>,
    padded_head: usize,
    smem_chunks: usize,
    loads_rows_from_smem: bool,
    has_unmasked_loop: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    saves_registers: bool,
}

impl LoopConstants {
    pub fn new(
        capabilities: &Capabilities,
        config: &AttentionConfig,
        role: Role,
        tiling: Tiling,
        col_heads: usize,
        always_reduces: bool,
    ) -> Self {
        let (shared, head_size) = (Shared::new(config, role, tiling), config.head_size);
        let Tiling { main_loop, block_m, block_n, .. } = tiling;
        let is_fma = main_loop == MainLoop::Fma;
        Self {
            shared,
            by_keys: role.by_keys(),
            row_tensors: role.row_tensors(),
            row_tensor_count: role.row_tensors().len(),
            col_tensors: role.col_tensors(),
            col_heads,
            has_factor: config.needs_true_scores() || config.factor_and_magnitude()[0] != 1.0,
            has_mask: config.mask.is_some(),
            masks_by_sequence: config.mask.is_some_and(|[sequences, _]| sequences > 1),
            masks_by_head: config.mask.is_some_and(|[_, heads]| heads > 1),
            always_reduces,
            most_passes: tiling.most_passes(role, config.dtype),
            main_loop,
            block_m: if main_loop == MainLoop::Direct { QUAD_SIDE } else { block_m },
            tile_rows: block_m,
            block_n,
            subgroups_m: if is_fma { block_m / 4 } else { tiling.tile_subgroups() },
            workgroup_tiles: tiling.workgroup_tiles(),
            subgroup_splits: tiling.subgroup_splits(),
            threads: tiling.threads(capabilities),
            head_threads: shared.head_threads().min(block_n / 4),
            mma_size: capabilities.fragment.filter(|_| !is_fma),
            padded_head: tiling.padded_head(head_size),
            smem_chunks: tiling.smem_chunks(role, head_size),
            loads_rows_from_smem: tiling.loads_rows_from_smem(head_size),
            has_unmasked_loop: tiling.has_scores_in_registers(),
            saves_registers: tiling.saves_registers,
        }
    }
}
