//! The GGUF format.

mod header;
mod types;
mod values;

pub use header::{Header, recognises};
pub use types::unsupported_type;
pub use values::Unread;
