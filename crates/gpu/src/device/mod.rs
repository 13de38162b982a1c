//! Finding and opening a device, what it can do, and its errors.

pub(crate) mod adapter;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod blocking;
pub(crate) mod capabilities;
pub(crate) mod context;
pub(crate) mod instances;
pub(crate) mod memory;
pub(crate) mod opening;
pub(crate) mod reported;
pub(crate) mod scopes;
pub(crate) mod tuning;
pub(crate) mod vulkan;
pub(crate) mod waiting;
