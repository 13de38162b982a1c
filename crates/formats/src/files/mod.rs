//! Tensor files: safetensors, npy, npz and GGUF; and files of sparse matrices.

mod array;
mod atomic;
mod container;
mod gguf;
mod inputs;
mod matrix;
mod numpy;
mod outputs;
mod patient;
mod safetensors;
mod sparse_inputs;
mod target;
mod temporary;
#[cfg(test)]
mod tests;

pub use atomic::{
    check_outputs, make_directory, update_exclusively, write_atomically, write_bytes, write_json,
};
pub use inputs::Inputs;
pub use matrix::SparseMatrix;
pub use outputs::{check_format, write_tensors};
pub use patient::Patient;
pub use target::{is_stdout, is_stream};
