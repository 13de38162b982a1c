//! The models whose MoE layers are known, with the defaults of transformers and llama.cpp.

use wgsparse_gpu::{DType, with};
use wgsparse_ops::moe::{Activation, Config, GroupLimit, Routing, SharedExpert};

/// What a family's layer has besides a softmax router and SwiGLU experts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extras {
    None,
    /// Qwen's shared expert behind a sigmoid, with its default width.
    GatedShared(usize),
    /// gpt-oss's biases and clamped activation.
    Clamped,
    /// DeepSeek's router and shared experts, with the default groups and scale.
    Grouped {
        groups: usize,
        kept: usize,
        scale: f32,
    },
}

/// Whether the chosen scores are divided by their sum.
#[derive(Clone, Copy)]
pub(super) enum Renormalize {
    Always,
    /// By `norm_topk_prob`, with its default.
    ByKey(bool),
}

/// A `model_type`.
pub(super) struct Family {
    pub name: &'static str,
    /// The key of I. Where it is `moe_intermediate_size`, `intermediate_size` belongs to the dense layers.
    pub width_key: &'static str,
    /// The default layers, D, I, E and k. transformers may leave out a key that has its default.
    pub sizes: [usize; 5],
    pub renormalize: Renormalize,
    pub extras: Extras,
}

#[rustfmt::skip]
pub(super) const FAMILIES: &[Family] = {
    use {Extras::*, Renormalize::*};
    const OWN: &str = "moe_intermediate_size";
    const COMMON: &str = "intermediate_size";
    const DEEPSEEK: Extras = Grouped { groups: 8, kept: 4, scale: 2.5 };
    const GLM: Extras = Grouped { groups: 1, kept: 1, scale: 1.0 };
    const GLM_LITE: Extras = Grouped { groups: 1, kept: 1, scale: 1.8 };
    const fn row(name: &'static str, width_key: &'static str, sizes: [usize; 5], renormalize: Renormalize, extras: Extras) -> Family {
        Family { name, width_key, sizes, renormalize, extras }
    }
    &[
        row("deepseek_v3",      OWN,    [61, 7168,  2048, 256,  8], ByKey(true),  DEEPSEEK),
        row("deepseek_v32",     OWN,    [61, 7168,  2048, 256,  8], ByKey(true),  DEEPSEEK),
        row("glm4_moe",         OWN,    [46, 4096,  1408, 128,  8], ByKey(true),  GLM),
        row("glm4_moe_lite",    OWN,    [47, 2048,  1536,  64,  4], ByKey(true),  GLM_LITE),
        row("gpt_oss",          COMMON, [36, 2880,  2880, 128,  4], Always,       Clamped),
        row("granitemoe",       COMMON, [32, 4096, 11008,   8,  2], Always,       None),
        row("kimi_k2",          OWN,    [61, 7168,  2048, 256,  8], ByKey(true),  DEEPSEEK),
        row("mixtral",          COMMON, [32, 4096, 14336,   8,  2], Always,       None),
        row("olmoe",            COMMON, [16, 2048,  2048,  64,  8], ByKey(false), None),
        row("qwen2_moe",        OWN,    [24, 2048,  1408,  60,  4], ByKey(false), GatedShared(5632)),
        row("qwen3_5_moe",      OWN,    [40, 2048,   512, 256,  8], Always,       GatedShared(512)),
        row("qwen3_5_moe_text", OWN,    [40, 2048,   512, 256,  8], Always,       GatedShared(512)),
        row("qwen3_moe",        OWN,    [24, 2048,   768, 128,  8], ByKey(false), None),
        row("qwen3_next",       OWN,    [48, 2048,   512, 512, 10], ByKey(true),  GatedShared(512)),
    ]
};

/// How a GGUF architecture's router is known.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rule {
    /// A softmax, whose chosen scores are divided by their sum.
    Renormalized,
    /// A softmax, whose chosen scores are the weights.
    Raw,
    /// By `expert_gating_func`, with its default, and `expert_weights_norm`. It may have shared experts.
    ByKeys(Routing),
}

/// A GGUF architecture.
pub(super) struct Architecture {
    pub name: &'static str,
    pub rule: Rule,
    pub has_gated_shared: bool,
    pub is_clamped: bool,
    /// Whether a file without `expert_group_count` may still be of a model that has groups.
    pub may_hide_groups: bool,
}

pub(super) const ARCHITECTURES: &[Architecture] = {
    const fn plain(name: &'static str, rule: Rule) -> Architecture {
        Architecture { name, rule, has_gated_shared: false, is_clamped: false, may_hide_groups: false }
    }
    &[
        Architecture { may_hide_groups: true, ..plain("deepseek2", Rule::ByKeys(Routing::Softmax)) },
        plain("glm4moe", Rule::ByKeys(Routing::Sigmoid)),
        Architecture { is_clamped: true, ..plain("gpt-oss", Rule::Renormalized) },
        plain("granitemoe", Rule::Renormalized),
        plain("llama", Rule::Renormalized),
        plain("olmoe", Rule::Raw),
        Architecture { has_gated_shared: true, ..plain("qwen2moe", Rule::Raw) },
        Architecture { has_gated_shared: true, ..plain("qwen35moe", Rule::Renormalized) },
        plain("qwen3moe", Rule::Renormalized),
        Architecture { has_gated_shared: true, ..plain("qwen3next", Rule::Renormalized) },
    ]
};

/// gpt-oss's default `swiglu_limit`, and the only one in GGUF.
pub(super) const SWIGLU_LIMIT: f32 = 7.0;

/// A plain layer. Its type and tokens are the caller's to set.
pub(super) fn plain_layer(d: usize, intermediate: usize, experts: usize, top_k: usize) -> Config {
    with!(Config::new(DType::F32, 1, experts, d, intermediate), top_k)
}

/// Makes a layer gpt-oss's.
pub(super) fn clamp(config: &mut Config, limit: f32) {
    config.activation = Activation::Clamped { limit };
    config.has_router_bias = true;
    config.has_expert_biases = true;
}

/// Keeping every group is no limit.
pub(super) fn group_limit(groups: usize, kept: usize) -> Option<GroupLimit> {
    (kept != groups).then_some(GroupLimit { groups, kept })
}

pub(super) fn shared_expert(width: usize, is_gated: bool) -> Option<SharedExpert> {
    (width > 0).then_some(with!(SharedExpert::new(width), is_gated))
}
