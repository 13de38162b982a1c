//! The GPU layer of `wgsparse`: devices, tensors, kernels, and the interface that every operator implements.
//! All of the project's `unsafe` is here.

#![warn(missing_docs)]
#![deny(clippy::print_stderr, clippy::print_stdout)]

mod device;
mod error;
pub mod host;
mod kernel;
mod operator;
mod probe;
pub mod quant;
mod tensor;
#[cfg(test)]
mod testing;
mod util;

pub use device::adapter::describe_driver;
#[cfg(not(target_family = "wasm"))]
pub use device::blocking::{choose_adapter, list_adapters, open_default_device};
pub use device::capabilities::{Capabilities, Tier};
pub use device::context::Context;
pub use device::opening::ContextOptions;
pub use device::tuning::TuningFile;
pub use error::{Error, Explained, Limit, Memory, Obstacle, Result, Shortage, TensorFault};
pub use host::dtype::DType;
pub use host::tensor::HostTensor;
pub use kernel::call::Call;
pub use kernel::fixed::Number;
pub use kernel::launch::{Launch, Word};
pub use kernel::plan::{Decision, KernelPlan, Plan, Reachable};
pub use kernel::planner::{Planner, Scratch, Tables};
pub use kernel::prepared::{Dispatch, PreparedCall};
pub use kernel::program::Kernel;
pub use kernel::shader::Shader;
#[doc(hidden)]
pub use kernel::source::Source;
pub use operator::arguments::{Arguments, Field, Specs};
pub use operator::named::Named;
pub use operator::op::Op;
pub use operator::sequence::Sequence;
pub use operator::spec::TensorSpec;
pub use operator::{Differentiable, Operator};
pub use probe::layout::{QUAD_LANES, QUAD_SIDE};
pub use quant::{HostWeights, WeightFormat};
#[cfg(not(target_family = "wasm"))]
pub use tensor::download::Download;
pub use tensor::placement::Placement;
pub use tensor::transfer::Filler;
pub use tensor::weights::{AnyTensor, WeightTensor};
pub use tensor::{Tensor, row_segments};
pub use util::{distinct, lock, parse_choice};

#[doc(hidden)]
pub use {
    device::vulkan::Extras as VulkanExtras, probe::layout::layout_shader, probe::subgroups::subgroups_shader,
    probe::trial::trial_shader, serde,
};
