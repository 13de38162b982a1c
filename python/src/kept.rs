//! What is kept for later calls, within a bound.

use std::collections::VecDeque;
use std::sync::Mutex;
use wgsparse_gpu::lock;

/// The oldest items go when there are too many, or when they take too many bytes.
pub struct Kept<T> {
    /// The newest is first, and each has its bytes.
    items: Mutex<VecDeque<(T, u64)>>,
    most_items: usize,
    most_bytes: u64,
}

impl<T> Kept<T> {
    pub fn new(most_items: usize, most_bytes: u64) -> Self {
        Self { items: Mutex::default(), most_items, most_bytes }
    }

    /// Removes the newest item that `fits`.
    pub fn take(&self, fits: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = lock(&self.items);
        let place = items.iter().position(|(item, _)| fits(item))?;
        items.remove(place).map(|(item, _)| item)
    }

    /// The newest item stays whatever its size, since the next call probably wants it.
    pub fn put(&self, item: T, bytes: u64) {
        let (mut items, mut total) = (lock(&self.items), 0);
        items.push_front((item, bytes));
        let fitting = items.iter().take(self.most_items).take_while(|(_, bytes)| {
            total += bytes;
            total <= self.most_bytes
        });
        let count = fitting.count().max(1);
        items.truncate(count);
    }

    pub fn count(&self) -> usize {
        lock(&self.items).len()
    }

    pub fn clear(&self) {
        lock(&self.items).clear();
    }
}
