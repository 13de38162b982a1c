//! Submits calls from a thread of its own.
//!
//! A submission costs the host more than all the rest of a small call. While the thread submits one, further calls
//! gather, and they then share the next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use wgsparse_gpu::{Context, Error, PreparedCall, Result, Sequence, lock};

/// At this many the caller submits them itself, so that it cannot run far ahead of a slow driver.
const MOST_WAITING: usize = 32;

pub struct Submitter {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    context: Context,
    waiting: Mutex<Vec<PreparedCall>>,
    /// Held while calls are on their way, so that they keep their order.
    turn: Mutex<()>,
    /// The outputs of calls that failed were never written, so nothing may be read from then on.
    failure: OnceLock<Error>,
    is_open: AtomicBool,
}

impl Shared {
    fn flush(&self) {
        let _turn = lock(&self.turn);
        let calls = std::mem::take(&mut *lock(&self.waiting));
        if calls.is_empty() {
            return;
        }
        let calls = Sequence::from_iter(calls);
        let submit = || {
            self.context.submit(|encoder| {
                calls.record(encoder);
                Ok(())
            })
        };
        let failure = match catch_unwind(AssertUnwindSafe(submit)) {
            Ok(Ok(())) => return,
            Ok(Err(lost @ Error::DeviceLost(_))) => lost,
            Ok(Err(error)) => Error::DeviceLost(format!("a submission failed: {error}")),
            Err(_) => Error::DeviceLost("the driver failed during a submission".into()),
        };
        self.failure.get_or_init(|| failure);
    }
}

impl Submitter {
    pub fn new(context: &Context) -> Result<Self> {
        let (waiting, turn, failure) = Default::default();
        let shared =
            Arc::new(Shared { context: context.clone(), waiting, turn, failure, is_open: true.into() });
        let own = Arc::clone(&shared);
        let thread = thread::Builder::new().name("wgsparse".into()).spawn(move || {
            while own.is_open.load(Ordering::Relaxed) {
                thread::park();
                own.flush();
            }
        });
        let thread = thread.map_err(|error| Error::unsupported(format!("cannot start a thread: {error}")))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn push(&self, call: PreparedCall) -> Result<()> {
        let mut waiting = lock(&self.shared.waiting);
        waiting.push(call);
        let is_full = waiting.len() >= MOST_WAITING;
        drop(waiting);
        match &self.thread {
            Some(thread) if !is_full => thread.thread().unpark(),
            _ => self.shared.flush(),
        }
        self.check()
    }

    /// Submits every call so far. It must come before any other work on their tensors.
    pub fn flush(&self) -> Result<()> {
        self.shared.flush();
        self.check()
    }

    fn check(&self) -> Result<()> {
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.shared.is_open.store(false, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A process must not end while the thread is in the driver.
            drop(thread.join());
        }
    }
}
