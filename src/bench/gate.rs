//! The check that comes before every time.

use super::suite::{Job, Trial};
use crate::Context;
use crate::reference::Verdict;

/// Fills the outputs with NaN, runs the trial once on the inputs that will be timed, and judges the result.
pub fn pass(context: &Context, trial: &Trial) -> Verdict {
    trial.outputs.iter().try_for_each(|output| context.poison(output))?;
    run_once(context, &trial.job)?;
    (trial.verify)(context)
}

/// From the call to the finished result.
pub fn run_once(context: &Context, job: &Job) -> crate::Result<()> {
    match job {
        Job::Device(call) => {
            context.submit(|encoder| call()?.record(encoder))?;
            context.wait()
        }
        Job::Host(work) => work(),
    }
}
