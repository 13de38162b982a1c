"""The mixture-of-experts layer, on PyTorch and on ggml."""

from libggml import FORMATS
from model import Case, Suite, Variant, Workload, choice, dtypes, number
from suites.moe import ggml, pytorch


def build(case: Case, variant: str, seed: int) -> Workload:
    return ggml.build(case, seed) if variant == "ggml" else pytorch.build(case, variant, seed)


SUITE = Suite(
    "moe",
    (
        # First, so that the cases of one format are neighbours and can share its weights.
        choice("weights", "plain", "q4_k", "q8_0", "mxfp4", "fp8", also=tuple(FORMATS)),
        number("tokens", 1, 8, 32, 512, 4096),
        number("experts", 128),
        number("top-k", 8),
        number("d", 2048),
        number("intermediate", 768),
        dtypes("bf16"),
    ),
    (
        Variant("eager", peer_of=("moe",), ignores=("weights",)),
        Variant("compiled", peer_of=("moe",), compiles=True, ignores=("weights",)),
        Variant(
            "gathered",
            peer_of=("moe",),
            compiles=True,
            ignores=("weights",),
            covers=pytorch.suits_gathering,
        ),
        Variant("ggml", peer_of=("moe",), covers=lambda case: case["weights"] in FORMATS),
    ),
    build,
)
