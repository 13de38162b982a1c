//! Products and softmax on tensors that store only the blocks of a [`Layout`], with their gradients.
//!
//! A dense tensor is `[Z, H, rows, columns]`. A sparse one is `[Z, stored blocks, block, block]`, with its
//! blocks in order of head, block row and block column.

mod dense_result;
mod in_registers;
mod layout;
mod matmul;
mod softmax;
mod sparse_result;

pub use layout::Layout;
pub use matmul::{Matmul, MatmulConfig, MatmulGradients, MatmulKernels, MatmulTensors, Mode};
pub use softmax::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxKernels, SoftmaxTensors};
