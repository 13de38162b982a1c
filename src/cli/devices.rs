//! `wgsparse devices`.

use super::{DeviceOptions, Outcome, print};
use crate::{Result, devices};

/// Finding no adapter is an answer, not an error.
pub(super) fn run(device: &DeviceOptions) -> Result<Outcome> {
    print(&devices::report(device.backends()))?;
    Ok(Outcome::Done)
}
