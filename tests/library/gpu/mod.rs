//! The GPU layer: devices, tensors and calls.

mod aliasing;
mod opening;
mod prepared;
mod tensors;
mod views;
