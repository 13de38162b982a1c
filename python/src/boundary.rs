//! What every call from Python passes: the check for a fork, the release of the GIL, and the choice of an exception.

use pyo3::exceptions::PyValueError;
use pyo3::import_exception;
use pyo3::prelude::*;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use wgsparse_gpu::Error as Cause;
use wgsparse_reference::Failure;

import_exception!(wgsparse._errors, Error);
import_exception!(wgsparse._errors, AccuracyError);
import_exception!(wgsparse._errors, DeviceLostError);
import_exception!(wgsparse._errors, ForkError);
import_exception!(wgsparse._errors, NoAdapterError);
import_exception!(wgsparse._errors, OutOfMemoryError);
import_exception!(wgsparse._errors, UnsupportedError);

/// Whether threads may have been started, the driver's or our own. A forked child has none of them.
static HAS_WORKED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Python calls this in the child of a fork. It says whether the parent had begun to work.
#[pyfunction]
pub fn note_fork() -> bool {
    let has_worked = HAS_WORKED.load(Ordering::Relaxed);
    IS_FORKED.store(has_worked, Ordering::Relaxed);
    has_worked
}

/// Runs `task` without the GIL.
pub fn work<T: Send>(py: Python, task: impl FnOnce() -> wgsparse::Result<T> + Send) -> PyResult<T> {
    if IS_FORKED.load(Ordering::Relaxed) {
        return Err(ForkError::new_err(
            "wgsparse cannot be used in a process that was forked after its first use, because a GPU's driver does \
             not survive a fork; start processes with multiprocessing's method \"spawn\"",
        ));
    }
    HAS_WORKED.store(true, Ordering::Relaxed);
    match py.detach(|| catch_unwind(AssertUnwindSafe(task))) {
        Ok(outcome) => outcome.map_err(exception),
        Err(panic) => {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Error::new_err(format!(
                "a fault in wgsparse itself: {}",
                message.unwrap_or("no cause was given")
            )))
        }
    }
}

pub fn exception(failure: impl Into<Failure>) -> PyErr {
    let failure = failure.into();
    let raise = match &failure {
        Failure::Wrong(_) => AccuracyError::new_err,
        Failure::Error(Cause::InvalidArgument(_) | Cause::InvalidTensor { .. } | Cause::File { .. }) => {
            PyValueError::new_err
        }
        Failure::Error(Cause::Unsupported(_)) => UnsupportedError::new_err,
        Failure::Error(Cause::OutOfMemory(_)) => OutOfMemoryError::new_err,
        Failure::Error(Cause::DeviceLost(_)) => DeviceLostError::new_err,
        Failure::Error(Cause::NoAdapter(_)) => NoAdapterError::new_err,
        Failure::Error(_) => Error::new_err,
    };
    raise(failure.to_string())
}

/// What a Python object holds of the GPU. A forked child leaks it, since freeing it would call the driver.
pub struct ParentOnly<T>(Option<T>);

impl<T> From<T> for ParentOnly<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for ParentOnly<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T> Drop for ParentOnly<T> {
    fn drop(&mut self) {
        if IS_FORKED.load(Ordering::Relaxed) {
            std::mem::forget(self.0.take());
        }
    }
}
