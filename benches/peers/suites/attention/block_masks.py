"""A mask in FlexAttention's form, and the shortcuts that it allows the kernels."""

import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

from suites.attention.masks import Mask
from suites.attention.settings import Options
from tensors import DEVICE

# FlexAttention's default, for the masks without a block of their own.
DEFAULT_BLOCK = 128


def block_mask(mask: Mask) -> BlockMask:
    """Also for the mask `none`: without a BlockMask, decoding gives all keys to one split."""
    if mask.name in ("causal", "window"):
        sees = mask.rule()
        return create_block_mask(
            lambda _z, _h, m, n: sees(m, n), None, None, mask.queries, mask.keys, DEVICE
        )
    block = mask.block or DEFAULT_BLOCK
    kept = mask.kept_blocks(block).int()[None, None]
    # Without a `mask_mod` these run as full blocks do, and the kernels need no second loop.
    return BlockMask.from_kv_blocks(
        kept.sum(-1, dtype=torch.int32),
        kept.argsort(dim=-1, descending=True, stable=True).int(),
        BLOCK_SIZE=block,
        seq_lengths=(mask.queries, mask.keys),
    )


def shortcuts(mask: Mask, decodes: bool) -> Options:
    has_whole_blocks = mask.keys % DEFAULT_BLOCK == 0
    is_triangle = mask.name == "causal" and mask.queries == mask.keys and has_whole_blocks
    options: Options = {
        "PRESCALE_QK": True,
        # A row must see a key in the first tile that it meets, which a window's rows need not.
        "ROWS_GUARANTEED_SAFE": mask.name in ("none", "random") or is_triangle,
        "BLOCKS_ARE_CONTIGUOUS": mask.name == "none" or is_triangle,
    }
    if decodes and mask.name == "none" and has_whole_blocks:
        # The decoding kernel bounds its rows apart from this.
        options["fwd_IS_DIVISIBLE"] = True
    return options
