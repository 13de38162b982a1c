//! Keeps bind groups between calls: making and freeing them can be most of a call's time on the host.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::lock;
use super::tensor::Piece;
use crate::Result;

/// Past this many the cache starts afresh.
pub(super) const MOST_KEPT: usize = 1024;

/// All that one bind group of a dispatch holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Bound {
    pub layout: wgpu::BindGroupLayout,
    pub params: Vec<u32>,
    pub placements: Vec<u32>,
    /// By binding number, which the pieces of an array share.
    pub storage: Vec<(u32, Piece)>,
}

#[derive(Default)]
pub(super) struct BindGroups(Mutex<HashMap<Bound, wgpu::BindGroup>>);

/// A bind group keeps its buffers alive, so a tensor's groups leave the cache when its last view does.
pub(super) struct Lease {
    cache: Arc<BindGroups>,
    pieces: Vec<Piece>,
}

impl BindGroups {
    pub fn lease(self: &Arc<Self>, pieces: &[Piece]) -> Arc<Lease> {
        Arc::new(Lease { cache: Arc::clone(self), pieces: pieces.to_vec() })
    }

    /// The group for `bound`, whose pieces belong to `leases`.
    pub fn get_or_create(
        self: &Arc<Self>,
        bound: Bound,
        leases: &[&Lease],
        create: impl FnOnce(&Bound) -> Result<wgpu::BindGroup>,
    ) -> Result<wgpu::BindGroup> {
        if let Some(group) = lock(&self.0).get(&bound) {
            return Ok(group.clone());
        }
        let group = create(&bound)?;
        // A tensor of another context on this device would never remove the group.
        if leases.iter().all(|lease| Arc::ptr_eq(&lease.cache, self)) {
            let mut kept = lock(&self.0);
            if kept.len() >= MOST_KEPT {
                kept.clear();
            }
            kept.insert(bound, group.clone());
        }
        Ok(group)
    }

    #[cfg(test)]
    pub fn kept(&self) -> Vec<wgpu::BindGroup> {
        lock(&self.0).values().cloned().collect()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.cache.0)
            .retain(|bound, _| bound.storage.iter().all(|(_, piece)| !self.pieces.contains(piece)));
    }
}
