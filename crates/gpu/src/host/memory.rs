//! The host's free memory, so that work too large for it is an error and not an abort.

use crate::{Error, Memory, Result};

/// Smaller allocations are not worth asking the system about.
const LEAST_CHECKED_BYTES: usize = 256 << 20;

/// Half of the address space: no one allocation may be larger, and a browser may give little more in all.
#[cfg(target_family = "wasm")]
pub fn available_bytes() -> Option<u64> {
    Some(isize::MAX as u64)
}

/// All of the memory: these systems compress and page on demand, so what they call free says little.
#[cfg(not(any(target_family = "wasm", target_os = "linux")))]
pub fn available_bytes() -> Option<u64> {
    Some(system()?.total_memory())
}

/// The memory that Linux will still give this process, within its container's limit and its own.
#[cfg(target_os = "linux")]
pub fn available_bytes() -> Option<u64> {
    use rlimit::Resource;
    use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate};

    let mut system = system()?;
    let mut left_of = |resource: Resource, used: fn(&Process) -> u64| {
        let limit = resource.get_soft().ok().filter(|&limit| limit != rlimit::INFINITY)?;
        let (own, memory) = (sysinfo::get_current_pid().ok()?, ProcessRefreshKind::nothing().with_memory());
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory.without_tasks());
        Some(limit.saturating_sub(system.process(own).map_or(0, used)))
    };
    let bounds = [
        left_of(Resource::AS, Process::virtual_memory),
        left_of(Resource::DATA, Process::memory),
        // A container's whole limit: what it calls used includes the page cache, which gives way.
        system.cgroup_limits().map(|limits| limits.total_memory),
        Some(system.available_memory()),
    ];
    bounds.into_iter().flatten().min()
}

#[cfg(not(target_family = "wasm"))]
fn system() -> Option<sysinfo::System> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    (system.total_memory() > 0).then_some(system)
}

/// The system grants more than it has, and kills the process that then uses it.
fn check_room(bytes: usize) -> Result<()> {
    match (bytes >= LEAST_CHECKED_BYTES).then(available_bytes).flatten() {
        Some(available) if bytes as u64 > available => Err(Memory::Host.exhausted(
            Some(bytes as u64),
            Some(available),
            format!("the host cannot allocate {bytes} bytes; it has {available} free"),
        )),
        _ => Ok(()),
    }
}

fn refused(bytes: usize) -> Error {
    Memory::Host.exhausted(Some(bytes as u64), None, format!("the host cannot allocate {bytes} bytes"))
}

/// So many zero bytes, or an error where the host has no room for them.
pub fn zeroed_bytes(count: usize) -> Result<Vec<u8>> {
    check_room(count)?;
    bytemuck::try_zeroed_vec(count).map_err(|()| refused(count))
}

/// An empty list with room for `count` items.
pub fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let (mut list, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()));
    check_room(bytes)?;
    list.try_reserve_exact(count).map_err(|_| refused(bytes))?;
    Ok(list)
}
