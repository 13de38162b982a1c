//! NumPy's npy and npz formats.

pub mod npy;
pub mod npz;
