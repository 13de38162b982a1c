//! Products and softmax on one fine-grained [`Pattern`] that a batch shares, with their gradients.

mod kernels;
mod pattern;
mod sddmm;
mod softmax;
mod spmm;

#[cfg(test)]
mod tests;

pub use pattern::Pattern;
pub use sddmm::{Sddmm, SddmmConfig, SddmmGradients, SddmmTensors};
pub use softmax::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxTensors};
pub use spmm::{Spmm, SpmmConfig, SpmmGradients, SpmmTensors};
