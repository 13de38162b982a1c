//! Where each kind of checkpoint keeps a layer's parameters.

use std::collections::BTreeSet;
use wgsparse_ops::moe::Parameter;
use wgsparse_ops::moe::Parameter::*;

use super::store::Store;

/// Stands for an expert's number in a name.
pub(super) const EXPERT: &str = "{e}";

/// Which of a stored matrix's rows are a parameter's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    FirstHalf,
    SecondHalf,
    Even,
    Odd,
}
use Part::*;

pub(super) struct Naming {
    /// What may stand before a layer's number.
    prefixes: &'static [&'static str],
    /// What may follow that number and a dot, in the names of a MoE or dense block.
    pub blocks: &'static [&'static str],
    /// The rest of a name that starts like a block's, but lies outside it.
    outside: Option<&'static str>,
    /// The rest of a router's name.
    pub routers: &'static [&'static str],
    /// The rest of a name that only a dense block has.
    dense: &'static str,
    /// The rest of the other parameters' names. The first that is there counts.
    others: &'static [(Parameter, &'static str, Part)],
    /// Whether plain experts are stored transposed, and others as MXFP4.
    pub is_transposed: bool,
}

pub(super) const HUGGING_FACE: Naming = Naming {
    prefixes: &[
        "model.layers.",
        "model.language_model.layers.",
        "language_model.model.layers.",
        "language_model.layers.",
        "layers.",
    ],
    blocks: &["mlp.", "block_sparse_moe.", "shared_mlp."],
    outside: None,
    routers: &["gate.weight", "router.layer.weight", "router.weight"],
    dense: "up_proj.weight",
    others: &[
        (SelectionBias, "gate.e_score_correction_bias", Whole),
        (Gate, "experts.{e}.gate_proj.weight", Whole),
        (Up, "experts.{e}.up_proj.weight", Whole),
        (Down, "experts.{e}.down_proj.weight", Whole),
        (Gate, "experts.{e}.w1.weight", Whole),
        (Up, "experts.{e}.w3.weight", Whole),
        (Down, "experts.{e}.w2.weight", Whole),
        (Gate, "experts.gate_up_proj", FirstHalf),
        (Up, "experts.gate_up_proj", SecondHalf),
        (Down, "experts.down_proj", Whole),
        (Gate, "input_linear.weight", FirstHalf),
        (Up, "input_linear.weight", SecondHalf),
        (Down, "output_linear.weight", Whole),
        (SharedGate, "shared_expert.gate_proj.weight", Whole),
        (SharedUp, "shared_expert.up_proj.weight", Whole),
        (SharedDown, "shared_expert.down_proj.weight", Whole),
        (SharedGate, "shared_experts.gate_proj.weight", Whole),
        (SharedUp, "shared_experts.up_proj.weight", Whole),
        (SharedDown, "shared_experts.down_proj.weight", Whole),
        (SharedRouter, "shared_expert_gate.weight", Whole),
    ],
    is_transposed: false,
};

/// The names are those of other fused experts, and with D = I so are the shapes: only the family tells.
pub(super) const GPT_OSS: Naming = Naming {
    routers: &["router.weight"],
    others: &[
        (RouterBias, "router.bias", Whole),
        (Gate, "experts.gate_up_proj", Even),
        (Up, "experts.gate_up_proj", Odd),
        (Down, "experts.down_proj", Whole),
        (GateBias, "experts.gate_up_proj_bias", Even),
        (UpBias, "experts.gate_up_proj_bias", Odd),
        (DownBias, "experts.down_proj_bias", Whole),
    ],
    is_transposed: true,
    ..HUGGING_FACE
};

pub(super) const GGUF: Naming = Naming {
    prefixes: &["blk."],
    blocks: &["ffn_", "exp_"],
    outside: Some("norm."),
    routers: &["gate_inp.weight"],
    dense: "up.weight",
    others: &[
        (RouterBias, "gate_inp.bias", Whole),
        (SelectionBias, "probs_b.bias", Whole),
        (SelectionBias, "probs_b.weight", Whole),
        (Gate, "gate_exps.weight", Whole),
        (Up, "up_exps.weight", Whole),
        (Down, "down_exps.weight", Whole),
        (Gate, "gate_up_exps.weight", FirstHalf),
        (Up, "gate_up_exps.weight", SecondHalf),
        (Gate, "gate.{e}.weight", Whole),
        (Up, "up.{e}.weight", Whole),
        (Down, "down.{e}.weight", Whole),
        (GateBias, "gate_exps.bias", Whole),
        (UpBias, "up_exps.bias", Whole),
        (DownBias, "down_exps.bias", Whole),
        (GateBias, "gate_up_exps.bias", FirstHalf),
        (UpBias, "gate_up_exps.bias", SecondHalf),
        (SharedGate, "gate_shexp.weight", Whole),
        (SharedUp, "up_shexp.weight", Whole),
        (SharedDown, "down_shexp.weight", Whole),
        (SharedRouter, "gate_inp_shexp.weight", Whole),
    ],
    is_transposed: false,
};

/// A model's layers, as the names of its tensors show them.
pub(super) struct Layers {
    pub prefix: &'static str,
    pub moe: BTreeSet<usize>,
    pub dense: BTreeSet<usize>,
}

impl Naming {
    /// The rest of a name in a block, given what follows the layer's number and its dot.
    pub fn in_block<'a>(&self, name: &'a str) -> Option<&'a str> {
        let rest = self.blocks.iter().find_map(|block| name.strip_prefix(block))?;
        self.outside.is_none_or(|outside| !rest.starts_with(outside)).then_some(rest)
    }

    pub fn places(&self, parameter: Parameter) -> Vec<(&'static str, Part)> {
        let routers = self.routers.iter().map(|&name| (Router, name, Whole));
        let all = routers.chain(self.others.iter().copied());
        all.filter(|place| place.0 == parameter).map(|(_, name, part)| (name, part)).collect()
    }

    /// Looks at the first `count` layers; those for multi-token prediction may follow them.
    pub fn find_layers(&self, store: &dyn Store, count: usize) -> Layers {
        let names = store.names();
        let under = |prefix: &'static str| {
            let having = |rests: &[&str]| {
                let layer = |name: &&str| {
                    let (number, name) = name.strip_prefix(prefix)?.split_once('.')?;
                    rests.contains(&self.in_block(name)?).then(|| number.parse().ok())?
                };
                names.iter().filter_map(layer).filter(|&layer| layer < count).collect()
            };
            Layers { prefix, moe: having(self.routers), dense: having(&[self.dense]) }
        };
        let mut readings = self.prefixes.iter().copied().map(under);
        readings.find(|layers| !layers.moe.is_empty()).unwrap_or_else(|| under(self.prefixes[0]))
    }
}
