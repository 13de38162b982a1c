//! The GPU layer: devices, tensors, shaders and dispatches. All of the crate's `unsafe` is here.

#![allow(unsafe_code)]

mod adapter;
mod bind_groups;
#[cfg(not(target_family = "wasm"))]
mod blocking;
mod call;
mod capabilities;
mod context;
mod fixed;
mod kernel;
mod lanes;
mod layout;
#[cfg(feature = "suites")]
mod mapping;
mod matrix_trial;
mod memory;
mod opening;
mod placement;
mod plan;
mod planner;
mod prepared;
mod reported;
mod rounding;
mod scopes;
mod shader;
mod source;
mod spirv;
mod tensor;
mod timestamps;
mod transfer;
mod tuning;
mod view;
mod vulkan;
mod waiting;
mod weights;

#[cfg(all(test, feature = "suites"))]
mod compiler_tests;
#[cfg(test)]
mod opening_tests;
#[cfg(test)]
mod reuse_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod translation_tests;
#[cfg(all(test, feature = "suites"))]
mod vendor_tests;
#[cfg(test)]
mod vendors;
#[cfg(test)]
mod view_tests;

pub(crate) use adapter::describe_driver;
#[cfg(not(target_family = "wasm"))]
pub(crate) use blocking::{choose_adapter, list_adapters};
pub(crate) use call::{Call, Launch};
pub(crate) use capabilities::Capabilities;
pub use capabilities::Tier;
pub use context::Context;
pub(crate) use context::lock;
pub(crate) use fixed::Number;
pub(crate) use kernel::Kernel;
pub(crate) use layout::{QUAD_LANES, QUAD_SIDE};
#[cfg(feature = "suites")]
pub(crate) use mapping::map_file;
pub use opening::ContextOptions;
pub(crate) use placement::Placement;
pub(crate) use plan::{Decision, Reachable, STAGED};
pub use plan::{KernelPlan, Plan};
pub(crate) use planner::{CompileTimes, Planner, Scratch, Tables};
pub use prepared::PreparedCall;
pub(crate) use shader::Shader;
pub(crate) use source::Source;
pub use tensor::Tensor;
pub(crate) use tensor::row_segments;
pub(crate) use timestamps::Timestamps;
pub(crate) use transfer::Filler;
pub(crate) use tuning::TuningFile;
pub use weights::WeightTensor;
