//! Element types, shapes and tensors in the host's memory.

pub(crate) mod dtype;
pub mod memory;
pub mod random;
pub mod shape;
pub mod tensor;
