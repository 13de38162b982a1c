//! Products and softmax on one fine-grained [`Pattern`] that a batch shares, with their gradients.

mod blocks;
mod entries;
mod pattern;
mod products;
mod sddmm;
mod sizes;
mod softmax;
mod softmax_passes;
mod spmm;
mod tiles;

pub use pattern::Pattern;
pub use sddmm::{Sddmm, SddmmConfig, SddmmGradients, SddmmKernels, SddmmTensors};
pub use softmax::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxKernels, SoftmaxTensors};
pub use spmm::{Spmm, SpmmConfig, SpmmGradients, SpmmKernels, SpmmTensors};
