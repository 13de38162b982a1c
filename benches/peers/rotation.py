"""A model finds no weights in the GPU's cache, so a suite rotates through copies of them."""

import math

TURNS_FACT = "layers in turn"
# Several times any L2 cache.
ROUND_BYTES = 256e6


def copies_for_a_round(bytes_a_call: int) -> int:
    return math.ceil(ROUND_BYTES / bytes_a_call)
