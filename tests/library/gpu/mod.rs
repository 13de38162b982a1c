//! The GPU layer: devices, tensors and calls.

mod aliasing;
mod names;
mod opening;
mod own_templates;
mod prepared;
mod reshapes;
mod tensors;
mod views;
