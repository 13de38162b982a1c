//! What the unit tests share.

use std::sync::LazyLock;

use crate::{Context, ContextOptions, Result, list_adapters};

/// The best adapter.
pub fn context() -> Context {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
        Context::new(&ContextOptions::with_software_fallback()).expect("the tests need a GPU driver")
    });
    CONTEXT.clone()
}

/// The same device, with caches that no other test touches.
pub fn private_context() -> Context {
    Context::from_device(&list_adapters(wgpu::Backends::all())[0], context().device(), context().queue())
}

/// Fails unless `result` is an error whose message has each of `parts`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
