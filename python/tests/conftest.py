import pytest
import wgsparse
from wgsparse import _device

pytest.register_assert_rewrite("support")


@pytest.fixture
def own_device(monkeypatch):
    """A device for one test. The other tests keep theirs, with its compiled kernels."""
    monkeypatch.setattr(_device, "_chosen", {})
    return wgsparse.use()
