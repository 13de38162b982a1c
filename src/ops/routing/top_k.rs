//! Each token's best groups, from f32 scores.

use crate::error::named_choices;
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::{DType, Result, Tensor};

/// Insertion keeps this many choices in registers at most.
const MOST_KEPT: usize = 16;
const INSERTION_THREADS: usize = 128;
/// Ranking compares every two groups of a token; past this many comparisons in all, insertion is quicker.
const MOST_COMPARISONS: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Rank,
    Insertion,
}
named_choices!(Method, "method", { Rank => "by rank", Insertion => "by insertion" });

pub(crate) struct TopK {
    kernel: Kernel,
    method: Method,
    /// `[tokens, groups · parts]`: whoever scores writes here.
    pub scores: Scratch,
    /// Stands in for a bias that is not given.
    pub zero_bias: Scratch,
    groups: usize,
    k: usize,
}

impl TopK {
    /// A group's score is the sum of `parts` neighbours in `scores`.
    pub fn plan(
        planner: &mut Planner,
        max_tokens: usize,
        groups: usize,
        parts: usize,
        k: usize,
    ) -> Result<Self> {
        let method = if k > MOST_KEPT {
            Method::Rank
        } else {
            let is_large = max_tokens.saturating_mul(groups).saturating_mul(groups) > MOST_COMPARISONS;
            let class = format!("top-k {}x{}", max_tokens.next_power_of_two(), groups.next_power_of_two());
            planner.choose(
                class,
                if is_large { Method::Insertion } else { Method::Rank },
                Method::ALL.iter().copied(),
            )
        };
        planner.check_loops((groups / 4 + 2) * (parts + 2), format!("ranking {groups} groups"))?;
        let shader = match method {
            Method::Rank => {
                Shader::new("top-k", "routing/top_k_by_rank.wgsl").with("threads", rank_threads(groups))
            }
            Method::Insertion => {
                Shader::new("top-k", "routing/top_k_by_insertion.wgsl").with("kept", k.max(1))
            }
        };
        Ok(Self {
            kernel: planner.kernel(shader.dtype(DType::F32).with("parts", parts).detail(method))?,
            method,
            scores: planner.scratch("scores", DType::F32, &[max_tokens, groups * parts])?,
            zero_bias: planner.scratch("bias", DType::F32, &[groups])?,
            groups,
            k,
        })
    }

    /// Fills `indices` `[tokens, k]` from the scores times `scale`, plus `bias`.
    pub fn add(&self, call: &mut Call, scale: f32, bias: Option<&Tensor>, indices: &Tensor) -> Result<()> {
        let tokens = indices.rows();
        let workgroups = match self.method {
            Method::Rank => tokens * self.groups.div_ceil(rank_threads(self.groups)),
            Method::Insertion => tokens.div_ceil(INSERTION_THREADS),
        };
        call.launch(&self.kernel, workgroups)
            .bind("scores", &self.scores)
            .bind("bias", bias.unwrap_or(&self.zero_bias))
            .bind("indices", indices)
            .param("tokens", tokens)
            .param("groups", self.groups)
            .param("k", self.k)
            .param("scale", scale)
            .add()
    }
}

fn rank_threads(groups: usize) -> usize {
    if groups > 32 { 128 } else { 32 }
}
