//! Weight formats, weights on the host, and their packing for the GPU.

mod blocks;
mod format;
mod host;
mod packing;
mod random;

pub use blocks::SUB_BLOCK;
pub use format::WeightFormat;
pub use host::HostWeights;
pub use packing::Packing;
