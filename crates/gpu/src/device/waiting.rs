//! Waits for the GPU: natively by polling it, and in a browser by yielding.

use crate::{Context, Error, Result};

impl Context {
    /// Waits until all submitted work is done.
    ///
    /// In a browser it also gives the errors of earlier calls, which arrive late there. Natively wgpu makes progress
    /// only while it is polled, so this and every other `_async` call holds its thread until it is done.
    pub async fn wait_async(&self) -> Result<()> {
        #[cfg(not(target_family = "wasm"))]
        self.poll_until(None, wgpu::PollStatus::is_queue_empty)?;
        #[cfg(target_family = "wasm")]
        self.yield_until_idle().await?;
        self.settle().await
    }

    #[cfg(target_family = "wasm")]
    async fn yield_until_idle(&self) -> Result<()> {
        let (sender, done) = futures_channel::oneshot::channel();
        self.queue().on_submitted_work_done(move || _ = sender.send(()));
        done.await.map_err(|_| Error::DeviceLost("the browser dropped the work".into()))
    }

    /// Waits for a submission, or else for all. `is_done` says whether a poll has found that to be over.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn poll_until(
        &self,
        submission_index: Option<wgpu::SubmissionIndex>,
        mut is_done: impl FnMut(&wgpu::PollStatus) -> bool,
    ) -> Result<()> {
        use std::panic::{AssertUnwindSafe, catch_unwind};
        use std::time::{Duration, Instant};

        /// A wait polls this long first, as CUDA's does: waking from a sleep can take 0.1 ms and more.
        const SPIN_BEFORE_SLEEP: Duration = Duration::from_millis(10);

        let poll = || {
            // A software adapter needs the core.
            let spin = if self.capabilities().software { Duration::ZERO } else { SPIN_BEFORE_SLEEP };
            let started = Instant::now();
            while started.elapsed() < spin {
                if is_done(&self.device().poll(wgpu::PollType::Poll)?) {
                    return Ok(());
                }
            }
            self.device().poll(wgpu::PollType::Wait { submission_index, timeout: None }).map(drop)
        };
        // wgpu reports a loss during the wait by panicking.
        let polled = catch_unwind(AssertUnwindSafe(poll));
        self.check_alive()?;
        match polled {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(Error::DeviceLost(error.to_string())),
            Err(_) => Err(Error::DeviceLost("the driver failed during a wait".into())),
        }
    }
}
