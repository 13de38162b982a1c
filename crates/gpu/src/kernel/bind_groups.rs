//! Keeps bind groups between calls: making and freeing them can be most of a call's time on the host.

use hashlink::LruCache;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::tensor::Piece;
use crate::{Result, lock};

/// Four times what 48 layers of 13 dispatches need at 8 batch sizes. Past it the least recently used goes.
pub(crate) const MOST_KEPT: usize = 20_000;

/// All that one bind group of a dispatch holds.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Bound {
    pub layout: wgpu::BindGroupLayout,
    pub params: Vec<u32>,
    pub placements: Vec<u32>,
    /// By binding number, which the pieces of an array share.
    pub storage: Vec<(u32, Piece)>,
}

#[derive(Default)]
pub(crate) struct BindGroups {
    kept: Mutex<Kept>,
    next_lease: AtomicU64,
}

struct Kept {
    /// Unbounded, since whatever leaves it must leave `by_lease` too.
    groups: LruCache<Arc<Bound>, Entry>,
    /// By a lease's number and then an entry's, so that dropping a tensor visits only its own groups.
    by_lease: BTreeMap<(u64, u64), Arc<Bound>>,
    next_entry: u64,
}

struct Entry {
    number: u64,
    group: wgpu::BindGroup,
    leases: Vec<u64>,
}

/// A bind group keeps its buffers alive, so a tensor's groups leave the cache when its last view does.
pub(crate) struct Lease {
    cache: Arc<BindGroups>,
    number: u64,
}

impl BindGroups {
    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { cache: Arc::clone(self), number: self.next_lease.fetch_add(1, Ordering::Relaxed) }
    }

    /// The group for `bound`, whose pieces belong to `leases`.
    pub fn get_or_create(
        self: &Arc<Self>,
        bound: Bound,
        leases: &[&Lease],
        create: impl FnOnce(&Bound) -> Result<wgpu::BindGroup>,
    ) -> Result<wgpu::BindGroup> {
        if let Some(entry) = lock(&self.kept).groups.get(&bound) {
            return Ok(entry.group.clone());
        }
        let group = create(&bound)?;
        // A tensor of another context on this device would never remove the group.
        if leases.iter().all(|lease| Arc::ptr_eq(&lease.cache, self)) {
            let leases = leases.iter().map(|lease| lease.number).collect();
            lock(&self.kept).insert(Arc::new(bound), group.clone(), leases);
        }
        Ok(group)
    }
}

impl Default for Kept {
    fn default() -> Self {
        Self { groups: LruCache::new_unbounded(), by_lease: BTreeMap::new(), next_entry: 0 }
    }
}

impl Kept {
    fn insert(&mut self, bound: Arc<Bound>, group: wgpu::BindGroup, leases: Vec<u64>) {
        let number = self.next_entry;
        self.next_entry += 1;
        self.by_lease.extend(leases.iter().map(|&lease| ((lease, number), Arc::clone(&bound))));
        // Another thread may have made the same group meanwhile.
        let replaced = self.groups.insert(bound, Entry { number, group, leases });
        self.unlist(replaced);
        if self.groups.len() > MOST_KEPT {
            let oldest = self.groups.remove_lru().map(|(_, entry)| entry);
            self.unlist(oldest);
        }
    }

    fn unlist(&mut self, removed: Option<Entry>) {
        let Some(Entry { number, leases, .. }) = removed else { return };
        for lease in leases {
            self.by_lease.remove(&(lease, number));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut kept = lock(&self.cache.kept);
        let own = kept.by_lease.extract_if((self.number, 0)..(self.number + 1, 0), |_, _| true);
        for (_, bound) in own.collect::<Vec<_>>() {
            let removed = kept.groups.remove(&bound);
            kept.unlist(removed);
        }
    }
}

#[cfg(test)]
mod tests;
