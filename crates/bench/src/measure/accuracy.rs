//! The check that comes before every time, and after it.

use wgsparse_gpu::Context;
use wgsparse_reference::{Failure, Verdict};

use super::suite::{Job, Trial};

/// Fills the outputs and the float scratch with NaN, runs the trial once on the inputs that are timed, and judges
/// the result.
pub async fn pass(context: &Context, trial: &Trial) -> Verdict {
    trial.outputs.iter().try_for_each(|output| context.poison(output))?;
    trial.initial.iter().try_for_each(|(tensor, source)| context.write(tensor, source))?;
    run_once(context, &trial.job).await?;
    trial.verify.run(context).await
}

/// For a trial that has passed and run since. A kernel may be right only on fresh scratch.
pub async fn pass_again(context: &Context, trial: &Trial) -> Result<(), Failure> {
    pass(context, trial).await.map(drop).map_err(|failure| failure.within("on a repeated call"))
}

/// From the call to the finished result.
pub async fn run_once(context: &Context, job: &Job) -> wgsparse_gpu::Result<()> {
    match job {
        Job::Device { prepare, .. } => {
            context.submit(|encoder| prepare().map(|calls| calls.record(encoder)))?;
            context.wait_async().await
        }
        Job::Host(work) | Job::Model { run: work, .. } => work.run(context).await,
    }
}
