"""The operators in PyTorch. Importing this registers them as `torch.ops.wgsparse`.

The functions of `wgsparse` import it by themselves, when they first meet a PyTorch tensor.
"""

from . import _library  # noqa: F401
from ._sparse_ffn import SparseFfn

__all__ = ["SparseFfn"]
