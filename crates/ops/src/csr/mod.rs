//! Products and softmax on one fine-grained [`Pattern`] that a batch shares, with their gradients.

mod gather;
mod pattern;
mod sampled_product;
mod sddmm;
mod sizes;
mod softmax;
mod softmax_passes;
mod sparse_product;
mod spmm;

pub use pattern::Pattern;
pub use sddmm::{Sddmm, SddmmConfig, SddmmGradients, SddmmKernels, SddmmTensors};
pub use softmax::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxKernels, SoftmaxTensors};
pub use spmm::{Spmm, SpmmConfig, SpmmGradients, SpmmKernels, SpmmTensors};
