"""Whole language models."""

import os
import secrets
import warnings
from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

from . import _native
from ._arrays import Array, fetch, is_torch, type_name
from ._device import current_device
from ._flags import checked, count
from ._tensor import as_numpy

# Tokens are generated in turns of about this length. Within a turn the GPU works one token ahead.
# Between turns Python sees Ctrl-C, and other calls may use the model.
_TURN_SECONDS = 0.1


class Model:
    """A language model on the GPU.

    Args:
        path: A Hugging Face directory, a GGUF file or its first part, or a repository on the hub.
        dtype: The type of the activations and the cache. By default it is the GPU's fastest.
        context: The tokens that the cache holds. By default they are the model's own, at most
            32768, or as many as fit.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, dtype: Any = None, context: int | None = None
    ) -> None:
        wanted = None if dtype is None else type_name(dtype)
        options = checked("path", "path", path), wanted, count("context", context)
        self.device = current_device()
        self._native = _native.Model(self.device._native, *options)
        self.dtype = type_name(self._native.dtype)
        self.context = self._native.context
        self.vocabulary = self._native.vocabulary

    def logits(self, ids: Array) -> Array:
        """The logits [T, V] in float32 after each of `ids` [T], which are one whole sequence.

        They are a PyTorch tensor without a gradient if `ids` is one, and else a NumPy array.
        """
        array = as_numpy("ids", ids)
        if array.ndim != 1 or array.dtype.kind not in "iu":
            found = f"{array.dtype} {list(array.shape)}"
            raise ValueError(f"tensor `ids`: expected integers of the shape [T], got {found}")
        tokens = array.tolist()
        for place, token in enumerate(tokens):
            count(f"ids[{place}]", token)
        logits = fetch(self._native.logits(tokens))
        if is_torch(ids):
            from .torch._tensors import tensor_of_bits

            return tensor_of_bits(logits).to(ids.device)
        return logits.to_numpy()

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        chat: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Yields the text that follows `prompt`, in pieces as they come.

        Args:
            prompt: A text, or a conversation whose messages each have a `role` and a `content`.
            chat: Take a text as the user's message, and apply the model's chat template.
            max_tokens: The most tokens. By default they end with an end token or a full context.
            temperature: 0 always takes the best token. By default it is 0, or 1 if `top_k`,
                `top_p` or `seed` is given.
            top_k: Draw from this many of the best tokens; 0 keeps all.
            top_p: Draw from the fewest best tokens that have this share of the probability.
            seed: The same seed gives the same text. By default it is random.
        """
        top_k, seed = count("top_k", top_k), count("seed", seed)
        max_tokens = count("max_tokens", max_tokens)
        if temperature is None:
            temperature = float((top_k, top_p, seed) != (None, None, None))
        ids = self._native.encode(_as_prompt(prompt, chat))
        generation = self._native.start(
            ids,
            checked("temperature", "float", temperature),
            top_k or None,
            None if top_p is None else checked("top_p", "float", top_p),
            secrets.randbits(32) if seed is None else seed,
        )
        # The last token needs no room, since it never enters the cache.
        return _stream(generation, self.context - len(ids) + 1, max_tokens)


def _as_prompt(prompt: Any, chat: bool) -> str | list[tuple[str, str]]:
    if isinstance(prompt, str):
        # A lone surrogate is refused here, by its place.
        prompt.encode()
        return [("user", prompt)] if chat else prompt
    try:
        return [
            (checked("role", "str", turn["role"]), checked("content", "str", turn["content"]))
            for turn in prompt
        ]
    except (KeyError, TypeError, IndexError):
        raise ValueError("`prompt`: expected a text, or messages with a role and content") from None


def _stream(generation: _native.Generation, room: int, max_tokens: int | None) -> Iterator[str]:
    left, turn = room if max_tokens is None else min(room, max_tokens), 1
    while left > 0:
        turn, started = min(turn, left), perf_counter()
        pieces, has_ended = generation.advance(turn, turn == left)
        left -= turn
        turn = max(1, min(4 * turn, int(turn * _TURN_SECONDS / (perf_counter() - started))))
        yield from filter(None, pieces)
        if has_ended:
            return
    if max_tokens is None or max_tokens > room:
        warnings.warn("the text is cut short, because the model's context is full", stacklevel=2)
