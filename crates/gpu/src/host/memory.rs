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
#[cfg(any(windows, target_os = "macos"))]
pub fn available_bytes() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    Some(system.total_memory()).filter(|&bytes| bytes > 0)
}

/// The memory that Linux will still give this process, within its container's limit and its own.
#[cfg(not(any(target_family = "wasm", windows, target_os = "macos")))]
pub fn available_bytes() -> Option<u64> {
    let number_after =
        |text: &str, label| text.split_once(label)?.1.split_whitespace().next()?.parse::<u64>().ok();
    let [machine, container, limits, status] =
        ["/proc/meminfo", "/sys/fs/cgroup/memory.max", "/proc/self/limits", "/proc/self/status"]
            .map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let left_of = |limit, used| {
        Some(number_after(&limits, limit)?.saturating_sub(number_after(&status, used).unwrap_or(0) * 1024))
    };
    let bounds = [
        number_after(&machine, "MemAvailable:").map(|kibibytes| kibibytes * 1024),
        container.trim().parse().ok(),
        left_of("Max address space", "VmSize:"),
        left_of("Max data size", "VmData:"),
    ];
    bounds.into_iter().flatten().min()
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
