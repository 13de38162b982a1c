//! The products entry by entry, which take any pattern on any device.

mod gather;
mod sddmm;
mod spmm;

pub(super) use sddmm::EntrySddmm;
pub(super) use spmm::EntrySpmm;
