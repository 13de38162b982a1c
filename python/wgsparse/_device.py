"""Adapters, and the device that calls run on."""

import atexit
import contextlib
import ctypes
import logging
import os
import weakref
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._errors import Error

_log = logging.getLogger("wgsparse")


@dataclass(frozen=True)
class Adapter:
    """A GPU or a software driver, as one back end reaches it."""

    name: str
    kind: str
    """`discrete`, `integrated`, `virtual`, `software` or `other`."""
    backend: str
    driver: str


class Device:
    """An adapter that `use` has opened."""

    def __init__(self, native: _native.Device) -> None:
        self._native = native
        self.adapter = Adapter(*native.adapter)
        self.tier = native.tier
        """The best tier that its operators may use."""
        _opened.add(self)

    def __repr__(self) -> str:
        return f"<wgsparse.Device {self.adapter.name}, {self.tier} tier>"

    @property
    def allocated_bytes(self) -> int:
        """The GPU memory in use, with that which is kept for later calls."""
        return self._native.usage()[0]

    @property
    def cached_plans(self) -> int:
        """How many plans are kept for later calls."""
        return self._native.usage()[1]

    def synchronize(self) -> None:
        """Waits until the GPU has done every call so far."""
        self._native.synchronize()

    def empty_cache(self) -> None:
        """Frees the plans and the memory that are kept for later calls."""
        self._native.empty_cache()

    def close(self) -> None:
        """Frees all of its memory. Its tensors and models then raise `DeviceLostError`."""
        self._native.close()


_opened: weakref.WeakSet[Device] = weakref.WeakSet()
# A dict, since `setdefault` lets threads agree on one device without a lock that a fork could copy.
_chosen: dict[None, Device] = {}


def adapters() -> list[Adapter]:
    """Every adapter, best first. `wgsparse devices` says why one is missing."""
    return [Adapter(*fields) for fields in _native.adapters()]


def use(
    adapter: Adapter | int | str | None = None,
    tier: Literal["auto", "matrix", "subgroup", "portable"] = "auto",
    *,
    tuning: str | os.PathLike[str] | bool = True,
) -> Device:
    """Opens a device, on which the calls of all threads then run.

    A call on tensors from `to_device` runs where they are.

    Args:
        adapter: One of `adapters()`, its index, or part of its name. By default it is the best.
        tier: The GPU features that kernels may use. By default they are all that it has.
        tuning: A file from `wgsparse tune`. By default it is the one in the user's cache,
            if there is one. `False` keeps to the built-in rules.
    """
    if isinstance(adapter, Adapter):
        adapter = adapters().index(adapter)
    _chosen[None] = device = _open(adapter, tier, tuning)
    return device


def current_device() -> Device:
    """The device that `use` opened last, or else the best adapter's."""
    return _chosen.get(None) or _chosen.setdefault(None, _open(None, "auto", True))


def _open(adapter: int | str | None, tier: str, tuning: str | os.PathLike[str] | bool) -> Device:
    native = _native.Device(
        None if adapter is None else str(adapter),
        None if tier in ("auto", None) else str(tier),
        None if isinstance(tuning, bool) else tuning,
        bool(tuning),
    )
    device = Device(native)
    if adapter is None and device.adapter.kind == "software":
        _log.warning("wgsparse: no GPU was found; %s runs on the CPU", device.adapter.name)
    for note in native.notes:
        _log.warning("wgsparse: %s", note)
    return device


@atexit.register
def _finish_work() -> None:
    """A driver may crash if the process ends while it works."""
    for device in list(_opened):
        with contextlib.suppress(Error):
            device.synchronize()


def _leave_the_driver_to_the_parent() -> None:
    """NVIDIA's exit handlers crash a forked child and then hang its parent. So the child ends
    before C's handlers run, though after Python's, and with the same status."""
    libc = ctypes.CDLL(None)
    if _native.note_fork() and hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_driver_to_the_parent)
