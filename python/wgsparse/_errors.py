"""The exceptions. Bad input is a plain `ValueError`."""


class Error(RuntimeError):
    """A call failed for another reason than its input."""


class NoAdapterError(Error):
    """No GPU and no software driver was found."""


class OutOfMemoryError(Error, MemoryError):
    """The GPU or the host has too little memory. The device can still be used."""


class DeviceLostError(Error):
    """The device is gone, and its tensors with it. `use()` opens a new one."""


class UnsupportedError(Error, ValueError):
    """The call is valid, but passes a limit of this device or its driver."""


class ForkError(Error):
    """The process was forked after its parent had used wgsparse."""


class AccuracyError(Error):
    """The result of a call that was to be timed differs from the CPU reference."""


class ArgumentError(TypeError, ValueError):
    """The arguments do not fit the function. Python calls that a `TypeError`."""
