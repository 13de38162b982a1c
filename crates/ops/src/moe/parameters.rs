//! A layer's weights and biases, by name.

use std::collections::BTreeMap;
use std::fmt::Debug;
use wgsparse_gpu::{AnyTensor, Field, Named, Result, TensorFault, named_choices};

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
    /// `[D]`: the weights of a residual block's RMSNorm.
    Norm,
}
named_choices!(Parameter, "parameter", {
    Router => "w_router",
    RouterBias => "router_bias",
    SelectionBias => "selection_bias",
    Gate => "w_gate",
    Up => "w_up",
    Down => "w_down",
    GateBias => "gate_bias",
    UpBias => "up_bias",
    DownBias => "down_bias",
    SharedGate => "w_shared_gate",
    SharedUp => "w_shared_up",
    SharedDown => "w_shared_down",
    SharedRouter => "w_shared_router",
    Norm => "norm",
});

/// A layer's parameters: `HostWeights` on the host, and `WeightTensor`s or `Tensor`s on the GPU.
pub type Parameters<T> = BTreeMap<Parameter, T>;

/// Where a call finds a layer's parameters on the GPU.
pub trait ParameterSet: Debug + Send + Sync {
    /// One of them, if the layer has it.
    fn parameter(&self, parameter: Parameter) -> Option<&dyn AnyTensor>;
}

impl<T: AnyTensor> ParameterSet for Parameters<T> {
    fn parameter(&self, parameter: Parameter) -> Option<&dyn AnyTensor> {
        self.get(&parameter).map(|weights| weights as _)
    }
}

impl<T: ParameterSet> ParameterSet for &T {
    fn parameter(&self, parameter: Parameter) -> Option<&dyn AnyTensor> {
        T::parameter(self, parameter)
    }
}

impl<T: ParameterSet> ParameterSet for std::sync::Arc<T> {
    fn parameter(&self, parameter: Parameter) -> Option<&dyn AnyTensor> {
        T::parameter(self, parameter)
    }
}

impl ParameterSet for Named<'_> {
    fn parameter(&self, parameter: Parameter) -> Option<&dyn AnyTensor> {
        self.tensor(parameter.name())
    }
}

impl<'a> Field<'a> for &'a dyn ParameterSet {
    fn put(&self, _: &'static str, named: Named<'a>) -> Named<'a> {
        Parameter::ALL
            .iter()
            .fold(named, |named, &parameter| (*self).parameter(parameter).put(parameter.name(), named))
    }

    fn take(_: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        Ok(Some(named))
    }
}

/// The error names a parameter that is missing.
pub fn required<T>(parameters: &Parameters<T>, parameter: Parameter) -> Result<&T> {
    parameters.get(&parameter).ok_or_else(|| TensorFault::Missing.of(parameter.name()))
}
