"""Finds out from names and shapes what each input and output of a decoder is for."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.graph import Graph
from onnxdbg._model.inference import static_types
from onnxdbg._model.sizes import fixed_in_a_cache
from onnxdbg._model.values import Array, Value, declared_shape, describe_type, is_float, numpy_dtype

Role = Literal["mask", "positions", "types", "has_cache", "past", "total", "last"]
Shape = Sequence[int | str | None]

# Patterns of input names. The first role that matches is taken.
_ROLES: dict[Role, str] = {
    "has_cache": "use_cache|use_past",
    "mask": "mask",
    "positions": r"position|(^|_)pos(_ids?)?$",
    "types": "token_type|segment",
    "last": "seqlens_k",
    "total": r"total\w*_len",
    "past": r"(past|cache)\w*_len|^offset$",
}
_OF_AN_ENCODER = re.compile("encoder|cross")
_OF_A_CACHE = re.compile("past|cache|kv|state")
_OF_A_LENGTH = re.compile("past|seq|len|time|token")
# Words in which the names of a cache's input and output may differ.
_DIRECTIONS = {*"past present old new prev next in out input output updated cache".split()}  # noqa: SIM905


class Cache(NamedTuple):
    """An input that takes, in each turn, what an output gave in the turn before.

    `axis` is the one that grows with the tokens, or None for a state of fixed size. `sizes` is the
    declared shape, with the sizes that the nodes require filled in.
    """

    past: str
    present: str
    axis: int | None
    sizes: Shape

    @property
    def is_made_once(self) -> bool:
        """Whether it is a cross attention's cache, which keeps its value from turn 0."""
        return bool(_OF_AN_ENCODER.search(self.past.lower()))

    @property
    def grows(self) -> bool:
        return self.axis is not None and not self.is_made_once

    def length_of(self, value: Value) -> int | None:
        """The number of tokens in a value of this cache."""
        shape = getattr(value, "shape", ())
        return None if self.axis is None or self.axis >= len(shape) else int(shape[self.axis])


class Decoder:
    """The token ids, logits, caches and other roles among a model's inputs and outputs.

    If names and shapes leave one of them open, the error says what to give or rename.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._types = cache(partial(static_types, graph.model))
        needed = [name for name in graph.inputs if name not in graph.initializers]
        self.roles = {name: role for name in needed if (role := self._role(name))}
        rest = [name for name in needed if name not in self.roles]
        self.ids = self._ids(rest)
        self.logits = self._logits()
        rest.remove(self.ids)
        self.caches = [self._cache(*pair) for pair in self._pairs(rest).items()]
        self._share_sizes()
        # The same in every turn, such as an encoder's output.
        self.others = [name for name in rest if all(name != one.past for one in self.caches)]

    def declared(self, name: str) -> onnx.TypeProto:
        return self.graph.annotations.get(name, onnx.TypeProto())

    def shape(self, name: str) -> Shape:
        sizes = declared_shape(self.declared(name)) or ()
        return [None if isinstance(size, int) and size < 0 else size for size in sizes]

    def fixed_length(self, name: str) -> int | None:
        length = (self.shape(name) or [None])[-1]
        return length if isinstance(length, int) else None

    def cached_tokens(self, values: Mapping[str, Value]) -> int:
        growing = (one for one in self.caches if one.grows)
        return max((one.length_of(values[one.past]) or 0 for one in growing), default=0)

    def derived_input(self, name: str, mask: Array, length: int) -> Array:
        """The value of an input with a role. `mask` covers the cache and `length` new tokens."""
        shape, (batch, total) = self.shape(name), mask.shape
        held = total - length
        match self.roles[name]:
            case "mask":
                room = (self.fixed_length(name) or 0) - total
                made = np.pad(mask, [(0, 0), (0, max(room, 0))])
            case "positions" if len(shape) == 1:
                made = np.arange(held, total)
            case "positions":
                lead = [size if isinstance(size, int) else 1 for size in shape[:-2]]
                made = np.tile(np.maximum(mask.cumsum(-1) - 1, 0)[:, held:], (*lead, 1, 1))
            case "types":
                made = np.zeros((batch, length))
            case role:
                counts = {"has_cache": held > 0, "past": held, "total": total, "last": total - 1}
                sizes = [size if isinstance(size, int) else batch for size in shape]
                made = np.full(sizes, counts[role])
        kind = self.declared(name).tensor_type.elem_type or onnx.TensorProto.INT64
        return made.astype(numpy_dtype(kind))

    def _is_float(self, name: str) -> bool:
        kind = self.declared(name).tensor_type.elem_type
        return bool(kind) and is_float(numpy_dtype(kind))

    def _role(self, name: str) -> Role | None:
        if _OF_AN_ENCODER.search(name.lower()):
            return None
        role = next((role for role, word in _ROLES.items() if re.search(word, name.lower())), None)
        if role == "mask" and len(self.shape(name)) not in (0, 2):
            raise OnnxDbgError(
                f"generate cannot extend the mask {quoted(name)}, "
                f"{describe_type(self.declared(name))}. It needs a mask of [batch, tokens] with 1 "
                "for each token, from which the model makes its causal mask."
            )
        return role if role == "mask" or not self._is_float(name) else None

    def _ids(self, names: Sequence[str]) -> str:
        whole = [n for n in names if not self._is_float(n) and len(self.shape(n)) in (0, 2)]
        for pattern in ("^decoder_input_ids$", "^input_ids$", "ids|tokens?$|idx", ""):
            if len(found := [name for name in whole if re.search(pattern, name.lower())]) == 1:
                return found[0]
        raise OnnxDbgError(
            "generate needs one input of token ids, integers of [batch, tokens], and "
            + (f"cannot choose among {listed(whole)}" if whole else "the model has none")
            + '. The input that is named "input_ids" is taken for it.'
        )

    def _logits(self) -> str:
        outputs = self.graph.outputs
        named = [name for name in outputs if "logit" in name.lower()]
        plain = [name for name in outputs if not re.search("present|cache|hidden", name.lower())]
        for name in (*named, *plain):
            untyped = not self.declared(name).tensor_type.elem_type
            if (untyped or self._is_float(name)) and len(self.shape(name)) in (0, 2, 3):
                return name
        raise OnnxDbgError(
            "generate needs an output of logits, floats of [batch, tokens, vocabulary] or "
            f"[batch, vocabulary]. The model gives {listed(outputs)}."
        )

    def _pairs(self, inputs: Sequence[str]) -> dict[str, str]:
        """Pairs each cache's input with its output: by name, or else by position."""
        outputs = [name for name in self.graph.outputs if name != self.logits]
        stems = [_stem(name) for name in outputs]
        pairs = {n: outputs[stems.index(_stem(n))] for n in inputs if stems.count(_stem(n)) == 1}
        left = [
            name
            for name in inputs
            if name not in pairs and not re.search("encoder|cross|embed", name.lower())
            if _OF_A_CACHE.search(name.lower()) or len(self.shape(name)) > 3
        ]
        right = [name for name in outputs if name not in pairs.values()]
        if len(left) == len(right) and all(map(self._are_alike, left, right)):
            return pairs | dict(zip(left, right, strict=True))
        if left:
            raise OnnxDbgError(
                f"generate cannot tell which output continues the cache {listed(left, 3)}. Name "
                'the two alike, such as "past_key_values.0.key" and "present.0.key".'
            )
        return pairs

    def _share_sizes(self) -> None:
        """A symbol that the nodes fix in one cache has that size in the others."""
        known = {
            symbol: size
            for one in self.caches
            for symbol, size in zip(self.shape(one.past), one.sizes, strict=True)
            if isinstance(symbol, str) and symbol and isinstance(size, int)
        }
        self.caches = [
            one._replace(sizes=[known.get(s, s) if isinstance(s, str) else s for s in one.sizes])
            for one in self.caches
        ]

    def _are_alike(self, past: str, present: str) -> bool:
        kinds = {self.declared(name).tensor_type.elem_type for name in (past, present)}
        ranks = {len(self.shape(name)) for name in (past, present)}
        return len(kinds - {0}) < 2 and len(ranks - {0}) < 2

    def _cache(self, past: str, present: str) -> Cache:
        sizes, later = list(self.shape(past)), self.shape(present)
        for axis, size in fixed_in_a_cache(self.graph, past, len(sizes), self._types).items():
            if -len(sizes) <= axis < len(sizes) and not isinstance(sizes[axis], int):
                sizes[axis] = size
        batch = next(iter(self.shape(self.ids)), None)
        for axis, symbol in enumerate(sizes):
            named = isinstance(symbol, str) and (symbol == batch or symbol.startswith("batch"))
            if (named and str(symbol).isidentifier()) or (axis == 0 and not symbol):
                sizes[axis] = "batch"
        open_axes = [n for n, size in enumerate(sizes) if not isinstance(size, int)]
        open_axes = [n for n in open_axes if sizes[n] != "batch"]
        likeliest = [
            *(n for n in open_axes if _OF_A_LENGTH.search(str(sizes[n]).lower())),
            *(n for n in open_axes if n == len(sizes) - 2),
            *(n for n in open_axes if len(later) == len(sizes) and later[n] != sizes[n]),
            *open_axes[-1:],
        ]
        return Cache(past, present, next(iter(likeliest), None), sizes)


def cached_decoder(graph: Graph) -> Decoder | None:
    """None unless the model is plainly a decoder with a KV cache that grows."""
    if not any(_OF_A_CACHE.search(name.lower()) for name in graph.inputs):
        return None
    try:
        decoder = Decoder(graph)
    except OnnxDbgError:
        return None
    growing = [one.past for one in decoder.caches if one.grows]
    return decoder if growing and all(_OF_A_CACHE.search(n.lower()) for n in growing) else None


def _stem(name: str) -> Hashable:
    words = re.findall(r"[a-z]+|\d+", re.sub("key_values?", "", name.lower()))
    return tuple(sorted(word.removesuffix("s") for word in words if word not in _DIRECTIONS))
