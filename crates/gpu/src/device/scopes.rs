//! Turns wgpu's errors into ours. Natively they are known at once; a browser reports them later.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{self, Poll, Waker};

use crate::{Context, Error, Memory, Result, lock};

type Report = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// The reports that have not arrived yet, oldest first.
#[derive(Default)]
pub(crate) struct Unsettled(Mutex<VecDeque<Report>>);

impl Unsettled {
    /// Fails if `report`, or an earlier one, has arrived with an error.
    fn add(&self, mut report: Report) -> Result<()> {
        let arrival =
            |report: &mut Report| report.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        if let Poll::Ready(outcome) = arrival(&mut report) {
            return outcome;
        }
        let (mut waiting, mut first) = (lock(&self.0), Ok(()));
        while let Some(Poll::Ready(outcome)) = waiting.front_mut().map(arrival) {
            waiting.pop_front();
            first = first.and(outcome);
        }
        waiting.push_back(report);
        first
    }

    /// Gives the first error, since later ones are usually its echoes.
    async fn settle(&self) -> Result<()> {
        let (oldest, mut first) = (|| lock(&self.0).pop_front(), Ok(()));
        while let Some(report) = oldest() {
            first = first.and(report.await);
        }
        first
    }
}

impl Context {
    /// Runs wgpu calls, and returns their errors instead of letting wgpu panic.
    /// In a browser those come from [`Context::settle`], or else from a later call of this.
    #[doc(hidden)]
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.guarded_as(|error| error, work)
    }

    /// Like [`Context::guarded`], where `explain` rewords wgpu's error whenever it arrives.
    pub(crate) fn guarded_as<T>(
        &self,
        explain: impl FnOnce(Error) -> Error + Send + 'static,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [validation, internal, memory] =
            [Validation, Internal, OutOfMemory].map(|filter| self.device().push_error_scope(filter));
        let result = work();
        let (memory, internal, validation) = (memory.pop(), internal.pop(), validation.pop());
        let reported = self.shared.unsettled.add(Box::pin(async move {
            // Exhaustion wins: the validation errors after it are its echoes.
            if memory.await.is_some() {
                return Err(explain(Memory::Gpu.exhausted(None, None, "the GPU refused an allocation")));
            }
            let describe = |error: wgpu::Error| error.to_string();
            let cause = internal.await.map(describe);
            let cause = cause.or(validation.await.map(describe));
            cause.map_or(Ok(()), |cause| Err(explain(Error::Validation(cause))))
        }));
        self.check_reported_loss()?;
        reported.and(result)
    }

    /// Waits for the errors of all guarded calls so far, though not for the GPU's work.
    #[doc(hidden)]
    pub async fn settle(&self) -> Result<()> {
        let reported = self.shared.unsettled.settle().await;
        self.check_reported_loss().and(reported)
    }
}

#[cfg(test)]
mod tests {
    use futures_channel::oneshot;

    use super::*;
    use crate::testing::assert_error;

    #[test]
    fn a_late_error_is_given_once_by_the_next_call_or_by_settling() {
        let unsettled = Unsettled::default();
        let add = || {
            let (sender, receiver) = oneshot::channel::<Result<()>>();
            (sender, unsettled.add(Box::pin(async { receiver.await.unwrap() })))
        };
        let [first, second, third] =
            [add(), add(), add()].map(|(sender, added)| added.map(|()| sender).unwrap());
        first.send(Err(Error::invalid("first"))).unwrap();
        let (fourth, added) = add();
        assert_error(added, &["first"]);
        assert_eq!(lock(&unsettled.0).len(), 3);

        second.send(Ok(())).unwrap();
        third.send(Err(Error::invalid("third"))).unwrap();
        fourth.send(Err(Error::invalid("echo"))).unwrap();
        assert_error(pollster::block_on(unsettled.settle()), &["third"]);
        pollster::block_on(unsettled.settle()).unwrap();
    }
}
