//! `wgsparse devices`.

use super::{DeviceOptions, Outcome, print};
use crate::{Result, devices};

/// Finding no adapter is an answer, not an error, unless one was asked for by name.
pub(super) fn run(device: &DeviceOptions) -> Result<Outcome> {
    print(&devices::report(&device.context_options()))?;
    device.check_named()?;
    Ok(Outcome::Done)
}
