//! How the fused kernel divides a row among workgroups and threads.

use serde::Serialize;
use std::fmt::{self, Display};
use wgsparse_gpu::{Capabilities, Planner};

/// Workgroups that give each core of a large GPU one.
const FILLING_GROUPS: usize = 128;
/// The chunks that one thread, and one workgroup, can keep in registers.
const THREAD_CHUNKS: usize = 16;
const GROUP_CHUNKS: usize = 8192;
const LEAST_THREADS: usize = 32;
/// A shorter part would not keep one subgroup busy.
const LEAST_PART_CHUNKS: usize = 32;

/// A choice for a class of shapes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    /// The most threads in a workgroup, a power of two.
    threads: usize,
    /// The most workgroups for a row.
    parts: usize,
    /// Whether u is loaded before the statistics are known, which takes registers.
    prefetch: bool,
}

/// A [`Split`] fitted to one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Geometry {
    pub threads: usize,
    pub parts: usize,
    pub part_chunks: usize,
    pub prefetch: bool,
    /// Whether the gate is too wide for the registers, and is read in loops.
    pub streams: bool,
}

impl Split {
    /// Few rows are bound by latency, and are spread over many threads and cores. Many rows are bound
    /// by memory: each thread keeps several loads in flight, and shares one reduction among them.
    pub fn built_in(capabilities: &Capabilities, rows: usize, chunks: usize) -> Self {
        let (rows, chunks) = (rows.next_power_of_two(), chunks.next_power_of_two());
        let wanted = if rows == FILLING_GROUPS && chunks >= 1024 { 2 } else { FILLING_GROUPS / rows };
        let parts = wanted.min(chunks / 128).max(1);
        let threads = match rows {
            ..=128 if parts > 1 => (chunks / 4).clamp(128, 512).max(chunks / 8),
            ..=128 => (chunks / 4).max(256),
            _ => chunks / 4,
        };
        Self { threads, parts, prefetch: true }.within(capabilities, chunks)
    }

    pub fn choose(planner: &mut Planner, rows: usize, chunks: usize) -> Self {
        let (rows, chunks) = (rows.clamp(1, 2048).next_power_of_two(), chunks.next_power_of_two());
        let capabilities = planner.capabilities();
        let rule = Self::built_in(capabilities, rows, chunks);
        let Self { threads, parts, .. } = rule;
        let others: Vec<(usize, bool)> = match rows {
            ..=128 => vec![(parts, true), (parts / 2, true), (parts * 2, true), (1, true)],
            _ => vec![(1, true), (1, false)],
        };
        let sizes = [threads / 2, threads, threads * 2, threads / 4];
        let candidates = sizes.into_iter().flat_map(|threads| {
            others.iter().map(move |&(parts, prefetch)| Self { threads, parts, prefetch })
        });
        let candidates: Vec<Self> =
            candidates.take(14).map(|split| split.within(capabilities, chunks)).collect();
        planner.choose(format_args!("gelu rows={rows} bytes={}", 16 * chunks), rule, candidates)
    }

    /// Keeps to the device's limits, and to enough threads to hold the gate where that is possible.
    fn within(self, capabilities: &Capabilities, chunks: usize) -> Self {
        let most = 1 << capabilities.workgroup_threads.min(1024).ilog2();
        let threads = self.threads.min(chunks).max(chunks / THREAD_CHUNKS).max(LEAST_THREADS).min(most);
        let parts = self.parts.min(chunks / LEAST_PART_CHUNKS).max(1);
        let own = chunks / parts;
        let has_room = 2 * own <= GROUP_CHUNKS.min(THREAD_CHUNKS * threads);
        Self { threads, parts, prefetch: self.prefetch && has_room }
    }

    /// Drops the threads and parts that would have nothing to do.
    pub fn fit(self, chunks: usize) -> Geometry {
        let loads = chunks.div_ceil(self.threads);
        let threads = chunks.div_ceil(loads).next_multiple_of(LEAST_THREADS);
        // Parts start on whole cache lines.
        let part_chunks = chunks.div_ceil(self.parts).next_multiple_of(8).min(chunks);
        let streams = loads > THREAD_CHUNKS || chunks > GROUP_CHUNKS;
        let prefetch = self.prefetch && !streams;
        Geometry { threads, parts: chunks.div_ceil(part_chunks), part_chunks, prefetch, streams }
    }
}

impl Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let up = if self.prefetch { "early" } else { "late" };
        write!(f, "threads={} parts={} u={up}", self.threads, self.parts)
    }
}

impl Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Split { threads: self.threads, parts: self.parts, prefetch: self.prefetch }.fmt(f)
    }
}
