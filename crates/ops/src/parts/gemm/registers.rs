//! The host's side of the product for small whole tiles (`shaders/lib/registers.wgsl`).

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{Capabilities, DType, QUAD_LANES, QUAD_SIDE, Shader};

use super::Operands;
use crate::parts::long_sums::Promotion;

/// The chunks of sums that a thread shares at once in split-K. More would leave room for too few workgroups on a core.
const ROUND_CHUNKS: usize = 4;

/// A team's tile, and how teams make up a workgroup. All counts are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Teams {
    pub block_m: usize,
    pub block_n: usize,
    /// The k of one step.
    pub block_k: usize,
    /// The teams that share a tile's sum.
    pub split_k: usize,
    /// A workgroup's tiles, down and across.
    #[serde(skip)]
    pub tiles: [usize; 2],
    /// The workgroups that follow each other along the free dimension of a dense result.
    pub swizzle: usize,
    /// Whether the lanes load an MN-major operand in whole cache lines, and then pass the words on.
    pub shuffles_loads: bool,
    /// For each operand, whether the next step's loads are in flight while one is multiplied.
    #[serde(skip)]
    pub prefetches: [bool; 2],
}

/// Each field is in the kernel under its name in capitals.
#[derive(Serialize)]
struct Constants<Own> {
    #[serde(flatten)]
    teams: Teams,
    tiles_m: usize,
    tiles_n: usize,
    prefetches_left: bool,
    prefetches_right: bool,
    team_size: usize,
    threads: usize,
    mma_size: Option<usize>,
    left_mn_major: bool,
    right_mn_major: bool,
    /// The elements and the 32-bit words of one load or store.
    left_vector: usize,
    right_vector: usize,
    result_vector: usize,
    left_words: usize,
    right_words: usize,
    result_words: usize,
    round_chunks: usize,
    #[serde(flatten)]
    promotion: Promotion,
    /// Those of the kernel itself.
    #[serde(flatten)]
    own: Own,
}

impl Teams {
    /// A workgroup of one team.
    pub fn single([block_m, block_n, block_k]: [usize; 3]) -> Self {
        let (split_k, tiles, swizzle) = (1, [1, 1], 1);
        Self {
            block_m,
            block_n,
            block_k,
            split_k,
            tiles,
            swizzle,
            shuffles_loads: false,
            prefetches: [false; 2],
        }
    }

    /// Whether the device has a form of the loop for this type and orientation.
    pub fn are_possible(capabilities: &Capabilities, dtype: DType, operands: Operands) -> bool {
        match dtype {
            DType::F32 => operands.right_mn_major,
            _ => capabilities.has_quad_layout && capabilities.fragment_for(dtype).is_ok(),
        }
    }

    fn team_size(self, dtype: DType) -> usize {
        if dtype == DType::F32 { self.block_n / 4 } else { QUAD_LANES }
    }

    pub fn threads(self, dtype: DType) -> usize {
        self.team_size(dtype) * self.split_k * self.tiles[0] * self.tiles[1]
    }

    pub fn fit(self, capabilities: &Capabilities, dtype: DType) -> bool {
        let sides = if dtype == DType::F32 { 4..=usize::MAX } else { 16..=64 };
        let can_shuffle = dtype != DType::F32 || !self.shuffles_loads;
        let bytes = if self.split_k > 1 { 16 * ROUND_CHUNKS * self.threads(dtype) } else { 0 };
        [self.block_m, self.block_n, self.block_k].iter().all(|side| sides.contains(side))
            && self.threads(dtype) <= capabilities.workgroup_threads
            && can_shuffle
            && bytes <= capabilities.workgroup_bytes
    }

    /// Gives a kernel the loop's constants beside its `own`, for sums of up to `terms` terms.
    pub fn complete(
        self,
        (shader, own): (Shader, impl Serialize),
        dtype: DType,
        Operands { left_mn_major, right_mn_major, .. }: Operands,
        terms: usize,
    ) -> Shader {
        let on_matrices = dtype != DType::F32;
        // A quad has an eighth of an operand's mn, and each of its lanes a quarter of k.
        let vector = |mn: usize, runs_along_mn: bool| match (on_matrices, runs_along_mn) {
            (true, true) => mn / 8,
            (true, false) => (self.block_k / 4).min(8),
            (false, _) => 4,
        };
        let vectors @ [left_vector, right_vector, result_vector] = [
            vector(self.block_m, left_mn_major),
            vector(self.block_n, right_mn_major),
            vector(self.block_n, true),
        ];
        let [left_words, right_words, result_words] = vectors.map(|elements| elements * dtype.size() / 4);
        let fma_trips = if on_matrices { 0 } else { terms.div_ceil(self.split_k * self.block_k) };
        let constants = Constants {
            teams: self,
            tiles_m: self.tiles[0],
            tiles_n: self.tiles[1],
            prefetches_left: self.prefetches[0],
            prefetches_right: self.prefetches[1],
            team_size: self.team_size(dtype),
            threads: self.threads(dtype),
            mma_size: on_matrices.then_some(QUAD_SIDE),
            left_mn_major,
            right_mn_major,
            left_vector,
            right_vector,
            result_vector,
            left_words,
            right_words,
            result_words,
            round_chunks: ROUND_CHUNKS,
            promotion: Promotion::of(dtype, fma_trips, self.block_k),
            own,
        };
        shader.constants(constants).detail(self)
    }
}

/// Tuning files store this text.
impl fmt::Display for Teams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { block_m, block_n, block_k, split_k, tiles: [down, across], swizzle, .. } = *self;
        write!(f, "registers {block_m}x{block_n}x{block_k}, {down}x{across} tiles")?;
        let options = [
            (split_k > 1, format!("split-K {split_k}")),
            (swizzle > 1, format!("swizzle {swizzle}")),
            (self.shuffles_loads, "shuffling".into()),
            (self.prefetches[0], "prefetching left".into()),
            (self.prefetches[1], "prefetching right".into()),
        ];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, ", {words}"))
    }
}
