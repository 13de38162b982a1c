//! Rows that many elements of an output need, each computed once.

use std::borrow::Cow;
use std::sync::OnceLock;

/// Shapes can claim far more rows than a host holds. Those past this many are computed each time.
const MOST_KEPT: usize = 1 << 22;

pub(super) struct Memo<T>(Vec<OnceLock<T>>);

impl<T: Clone> Memo<T> {
    pub fn new(count: usize) -> Self {
        Self(vec![OnceLock::new(); count.min(MOST_KEPT)])
    }

    pub fn get(&self, index: usize, compute: impl FnOnce() -> T) -> Cow<'_, T> {
        match self.0.get(index) {
            Some(known) => Cow::Borrowed(known.get_or_init(compute)),
            None => Cow::Owned(compute()),
        }
    }
}
