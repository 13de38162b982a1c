//! Weight formats, and weights on the host.

mod blocks;
mod format;
mod host;

pub use format::WeightFormat;
pub use host::HostWeights;
