//! The command's inputs and outputs: tensors and sparse matrices by name, and the saving of any file.

mod inputs;
mod outputs;
mod saving;
mod sparse_inputs;
#[cfg(test)]
mod tests;

pub use crate::matrix::SparseMatrix;
pub use crate::stored::Element;
pub use crate::stored::array::Array;
pub use inputs::Inputs;
pub use outputs::{check_format, write_tensors};
pub use saving::{
    Patient, check_outputs, is_stdout, is_stream, make_directory, update_exclusively, write_atomically,
    write_bytes, write_json,
};
