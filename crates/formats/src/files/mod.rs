//! The command's inputs and outputs: tensors and sparse matrices by name, and the saving of any file.

mod inputs;
// A browser has no files to write.
#[cfg(not(target_family = "wasm"))]
mod outputs;
#[cfg(not(target_family = "wasm"))]
mod saving;
mod sparse_inputs;
#[cfg(test)]
mod tests;

pub use crate::matrix::SparseMatrix;
pub use inputs::Inputs;
#[cfg(not(target_family = "wasm"))]
pub use outputs::{check_format, write_tensors};
#[cfg(not(target_family = "wasm"))]
pub use saving::{
    Patient, check_outputs, is_stdout, is_stream, make_directory, update_exclusively, write_atomically,
    write_bytes, write_json,
};
