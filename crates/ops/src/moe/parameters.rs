//! A layer's weights and biases, by name.

use std::collections::BTreeMap;

use wgsparse_gpu::{Error, Result};

/// One of a layer's weights or biases. [`Config::parameters`](super::Config::parameters) says which it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Parameter {
    /// `[E, D]`.
    Router,
    /// `[E]`.
    RouterBias,
    /// `[E]`: DeepSeek's `e_score_correction_bias`.
    SelectionBias,
    /// `[E, I, D]`.
    Gate,
    /// `[E, I, D]`.
    Up,
    /// `[E, D, I]`.
    Down,
    /// `[E, I]`.
    GateBias,
    /// `[E, I]`.
    UpBias,
    /// `[E, D]`.
    DownBias,
    /// `[S, D]`.
    SharedGate,
    /// `[S, D]`.
    SharedUp,
    /// `[D, S]`.
    SharedDown,
    /// `[1, D]`: Qwen's `shared_expert_gate`.
    SharedRouter,
}

impl Parameter {
    /// Its name in errors and files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Router => "w_router",
            Self::RouterBias => "router_bias",
            Self::SelectionBias => "selection_bias",
            Self::Gate => "w_gate",
            Self::Up => "w_up",
            Self::Down => "w_down",
            Self::GateBias => "gate_bias",
            Self::UpBias => "up_bias",
            Self::DownBias => "down_bias",
            Self::SharedGate => "w_shared_gate",
            Self::SharedUp => "w_shared_up",
            Self::SharedDown => "w_shared_down",
            Self::SharedRouter => "w_shared_router",
        }
    }
}

/// A layer's parameters: `HostWeights` on the host, and `WeightTensor`s on the GPU.
pub type Parameters<T> = BTreeMap<Parameter, T>;

/// The error names a parameter that is missing.
pub fn required<T>(parameters: &Parameters<T>, parameter: Parameter) -> Result<&T> {
    let missing = || Error::tensor(parameter.name(), "is missing, but the configuration has it");
    parameters.get(&parameter).ok_or_else(missing)
}
