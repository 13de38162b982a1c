//! Tiny kernels that find out, when a device is opened, what no API reports.

mod lanes;
pub(crate) mod layout;
mod rounding;
pub(crate) mod subgroups;
pub(crate) mod trial;
