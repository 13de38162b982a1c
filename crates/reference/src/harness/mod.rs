//! Runs any operator on inputs from the host, by the names of its tensors.

mod guards;
mod placed;
mod source;
mod sources;
mod with_gradients;

pub use guards::Guards;
pub use placed::{Allocator, Placed};
pub use source::Source;
pub use sources::Sources;
pub use with_gradients::WithGradients;
