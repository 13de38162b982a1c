//! Each token's best groups, from f32 scores.

use serde::Serialize;
use wgsparse_gpu::{
    Call, DType, HostTensor, Kernel, Planner, Result, Scratch, Shader, Tensor, named_choices,
};

/// Insertion keeps this many choices in registers at most.
const MOST_KEPT: usize = 16;
/// The workgroup of insertion and of merging.
const THREADS: usize = 128;
/// Ranking compares every two groups of a token; past this many comparisons in all, insertion is quicker.
const MOST_COMPARISONS: usize = 1 << 26;
/// Where k is too large for insertion, more groups than this are merged.
const MOST_RANKED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Rank,
    Insertion,
    Merging,
}
named_choices!(Method, "method", { Rank => "by rank", Insertion => "by insertion", Merging => "by merging" });

#[derive(Serialize)]
struct Constants {
    threads: usize,
    parts: usize,
    /// Only insertion is compiled for one k.
    k: Option<usize>,
}

pub(crate) struct TopK {
    kernel: Kernel,
    method: Method,
    /// `[tokens, groups · parts]`: whoever scores writes here.
    pub scores: Scratch,
    /// Stands in for a bias that is not given.
    pub zero_bias: Scratch,
    /// The two tensors that the passes of merging write alternately.
    runs: Vec<Scratch>,
    groups: usize,
    k: usize,
}

fn merges(groups: usize, k: usize) -> bool {
    k > MOST_KEPT && groups > MOST_RANKED
}

impl TopK {
    /// The scratch memory besides the scores.
    pub fn bytes_per_token(groups: usize, k: usize) -> usize {
        if merges(groups, k) { 2 * Tensor::least_row_pitch(DType::I32, 2 * groups) } else { 0 }
    }

    /// A group's score is the sum of `parts` neighbours in `scores`.
    pub fn plan(
        planner: &mut Planner,
        max_tokens: usize,
        groups: usize,
        parts: usize,
        k: usize,
    ) -> Result<Self> {
        let method = if merges(groups, k) {
            Method::Merging
        } else if k > MOST_KEPT {
            Method::Rank
        } else {
            let is_large = max_tokens.saturating_mul(groups).saturating_mul(groups) > MOST_COMPARISONS;
            let class = format!("top-k {}x{}", max_tokens.next_power_of_two(), groups.next_power_of_two());
            planner.choose(
                class,
                if is_large { Method::Insertion } else { Method::Rank },
                [Method::Rank, Method::Insertion],
            )
        };
        let (path, threads) = match method {
            Method::Rank => ("routing/top_k_by_rank.wgsl", rank_threads(groups)),
            Method::Insertion => ("routing/top_k_by_insertion.wgsl", THREADS),
            Method::Merging => ("routing/top_k_by_merging.wgsl", THREADS),
        };
        let constants = Constants { threads, parts, k: (method == Method::Insertion).then_some(k.max(1)) };
        let shader = Shader::new("top-k", path).constants(constants);
        let runs = (0..if method == Method::Merging { 2 } else { 0 })
            .map(|_| planner.scratch("sorted runs", DType::I32, &[max_tokens, 2 * groups]))
            .collect::<Result<_>>()?;
        let kernel = planner.kernel(shader.dtype(DType::F32).detail(method))?;
        let trips = match method {
            Method::Rank => [groups.div_ceil(4 * rank_threads(groups)), groups.div_ceil(4)],
            Method::Insertion => [groups.div_ceil(4), 0],
            Method::Merging => [u32::BITS as usize, 0],
        };
        planner.check_loops(&kernel, &trips, format_args!("ranking {groups} groups"))?;
        Ok(Self {
            kernel,
            method,
            scores: planner.scratch("scores", DType::F32, &[max_tokens, groups * parts])?,
            zero_bias: planner.constant("bias", HostTensor::zeros(DType::F32, &[groups])?)?,
            runs,
            groups,
            k,
        })
    }

    /// Fills `indices` `[tokens, k]` from the scores times `scale`, plus `bias`.
    pub fn add(&self, call: &mut Call, scale: f32, bias: Option<&Tensor>, indices: &Tensor) -> Result<()> {
        let Self { groups, k, .. } = *self;
        let tokens = indices.rows();
        let mut add_pass = |workgroups, pass: usize| {
            call.launch(&self.kernel, workgroups)
                .bind("scores", &self.scores)
                .bind("bias", bias.unwrap_or(&self.zero_bias))
                .bind("indices", indices)
                .bind_optional("runs", self.runs.get(pass % 2).map(|runs| &**runs))
                .bind_optional("merged", self.runs.get(1 - pass % 2).map(|runs| &**runs))
                .param("tokens", tokens)
                .param("groups", groups)
                .param("k", k)
                .param("scale", scale)
                .param("length", 1usize << pass)
                .add()
        };
        match self.method {
            Method::Rank => add_pass(tokens * groups.div_ceil(rank_threads(groups)), 0),
            Method::Insertion => add_pass(tokens.div_ceil(THREADS), 0),
            Method::Merging => (0..groups.next_power_of_two().ilog2() as usize).try_for_each(|pass| {
                let entries = groups.div_ceil(1 << pass) * k.min(1 << pass);
                add_pass((tokens * entries).div_ceil(THREADS), pass)
            }),
        }
    }
}

fn rank_threads(groups: usize) -> usize {
    if groups > 32 { 128 } else { 32 }
}
