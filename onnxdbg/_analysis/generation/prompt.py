"""Makes the inputs of every turn from the token ids."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from onnxdbg._errors import OnnxDbgError, listed, quoted
from onnxdbg._model.decoder import Cache, Decoder
from onnxdbg._model.generate import generate_inputs
from onnxdbg._model.inputs import Inputs, as_array, conform, prepare_inputs
from onnxdbg._model.limits import Limits
from onnxdbg._model.value_files import read_archive, read_values
from onnxdbg._model.values import Array, Value, describe, describe_type, frozen, numpy_dtype

Feeds: TypeAlias = dict[str, Value]


def as_turns(given: object) -> int:
    if isinstance(given, bool) or not (isinstance(given, int | np.integer) and given >= 0):
        raise OnnxDbgError(f"generate is a number of turns, such as 16, not {given!r}.")
    return int(given)


def read_prompt(
    decoder: Decoder, given: Any, limits: Limits, dims: Mapping[str, int] | None, seed: int
) -> tuple[dict[str, Any], list[str]]:
    """The inputs that the user gave, by name, or else generated ids. Also notes for the report."""
    notes: list[str] = []
    if given is None:
        names = [decoder.ids, *decoder.others]
        made = generate_inputs(decoder.graph, names, dims or {}, seed, limits)
        told = ", ".join(f"{quoted(name)} {describe(value)}" for name, value in made.items())
        return made, [f"The prompt was generated (seed {seed}): {told}."]
    if dims:
        raise OnnxDbgError("dims sets the sizes of generated inputs. Leave out dims or the inputs.")
    if isinstance(given, str | os.PathLike):
        given = read_values(given, notes, decoder.graph)
    elif isinstance(given, np.lib.npyio.NpzFile):
        given = read_archive(given)
    return dict(given) if isinstance(given, Mapping) else {decoder.ids: given}, notes


def first_turn(decoder: Decoder, given: Mapping[str, Any], limits: Limits) -> Inputs:
    """Adds the mask, the positions and the empty cache, where they are not given."""
    if missing := [name for name in (decoder.ids, *decoder.others) if name not in given]:
        wanted = ", ".join(f"{quoted(n)} {describe_type(decoder.declared(n))}" for n in missing[:4])
        raise OnnxDbgError(
            f"generate also needs {wanted}. It makes only the mask, the positions and the cache."
        )
    values = {n: as_array(f"{quoted(n)} must be a tensor", one) for n, one in given.items()}
    ids = values[decoder.ids] = np.atleast_2d(values[decoder.ids])
    if ids.ndim != 2 or not ids.size:
        raise OnnxDbgError(f"A prompt is ids of [batch, tokens], and this is {describe(ids)}.")
    conform(decoder.ids, ids, decoder.declared(decoder.ids), [])
    for cache in decoder.caches:
        values.setdefault(cache.past, _empty(decoder, cache, values))
    held, (batch, length) = decoder.cached_tokens(values), ids.shape
    mask = np.ones((batch, held + length), int)
    for name, role in sorted(decoder.roles.items(), key=lambda item: item[1] != "mask"):
        if role == "mask" and name in values:
            values[name] = np.atleast_2d(values[name])
            mask = _given_mask(name, values[name], batch, held, length)
        elif name not in values:
            values[name] = decoder.derived_input(name, mask, length)
    return prepare_inputs(decoder.graph, values, limits)


def _given_mask(name: str, mask: Array, batch: int, held: int, length: int) -> Array:
    """The part of the user's mask that covers the cache and the prompt."""
    if mask.ndim != 2 or len(mask) != batch or mask.shape[1] < held + length:
        raise OnnxDbgError(
            f"The mask {quoted(name)} is {describe(mask)}, but the cache and the prompt need "
            f"[{batch}, {held + length}]. Leave it out to have it made."
        )
    return np.asarray(mask[:, : held + length] != 0)


def _empty(decoder: Decoder, cache: Cache, values: Mapping[str, Array]) -> Array:
    if cache.past in values:
        return values[cache.past]
    known: dict[object, int] = {"batch": len(values[decoder.ids])}
    for other in (one for one in decoder.caches if one.past in values):
        known |= dict(zip(other.sizes, values[other.past].shape, strict=False))
    shape = []
    for axis, size in enumerate(cache.sizes):
        if not (axis == cache.axis or isinstance(size, int) or (size and size in known)):
            break
        shape.append(0 if axis == cache.axis else size if isinstance(size, int) else known[size])
    declared = decoder.declared(cache.past)
    if len(shape) < max(len(cache.sizes), 1):
        raise OnnxDbgError(
            f"generate cannot make the empty cache {quoted(cache.past)}, {describe_type(declared)},"
            f" since the model does not tell the size of its axis {len(shape)}. Give that input, "
            "with 0 tokens. The other caches then take their named sizes from it."
        )
    return np.zeros(shape, numpy_dtype(declared.tensor_type.elem_type or 1))


class Prompt:
    """The inputs of turn 0, from which those of any turn are made.

    The cache in `first` may hold some tokens already.
    """

    def __init__(self, decoder: Decoder, first: Mapping[str, Value]) -> None:
        self.decoder, self.first = decoder, dict(first)
        self.ids = np.asarray(first[decoder.ids])
        self.held, self.length = decoder.cached_tokens(first), self.ids.shape[-1]
        self.masks = [name for name, role in decoder.roles.items() if role == "mask"]
        fixed = decoder.fixed_length(decoder.ids)
        if fixed is not None and not (fixed == self.length == 1 and decoder.caches):
            raise OnnxDbgError(
                f"The model fixes the length of {quoted(decoder.ids)} at {fixed}, and generate "
                f"feeds it {self.length} and then one token a turn. Export it with that axis "
                "dynamic. A model that takes just one token needs a prompt of one, and its cache."
            )
        ends = (np.asarray(first[name])[..., : self.held + self.length] for name in self.masks)
        if any(mask.ndim == 2 and not mask[:, -1].all() for mask in ends):
            raise OnnxDbgError(
                f"The mask {listed(self.masks)} hides the last token of a row, so the next token "
                "would follow padding. Pad on the left, or give prompts of one length."
            )

    def span(self, turn: int) -> tuple[int, int]:
        """The start and the end of the tokens that a turn reads. The prompt starts at 0."""
        end = self.length + turn
        return end - 1 if turn and self.decoder.caches else 0, end

    def most_turns(self, wanted: int) -> int:
        """The wanted number of turns, or fewer if they would not fit a mask of fixed length."""
        sizes = filter(None, map(self.decoder.fixed_length, self.masks))
        return max(min([wanted, *(size - self.held - self.length + 1 for size in sizes)]), 1)

    def feeds(self, chosen: Array, start: int, end: int, cache: Mapping[str, Value]) -> Feeds:
        """The inputs of a run on the tokens from `start` to `end`.

        `chosen` holds each row's tokens after the prompt.
        """
        feeds, added = {**self.first, **cache}, end - self.length
        text = np.concatenate([self.ids, chosen.astype(self.ids.dtype)], 1)
        feeds[self.decoder.ids] = frozen(np.ascontiguousarray(text[:, start:end]))
        for name, role in self.decoder.roles.items():
            first = np.asarray(self.first[name])
            if role == "mask" and self.decoder.fixed_length(name):
                value = first.copy()
                value[:, self.held + self.length : self.held + end] = 1
            elif role == "mask":
                value = np.pad(first, [(0, 0), (0, added)], constant_values=1)
            elif role in ("positions", "types"):
                later = first[..., -1:] + np.arange(1, added + 1) * (role == "positions")
                value = np.concatenate([first, later], -1)[..., start:end]
            elif role == "has_cache":
                value = np.maximum(first, start > 0)
            else:
                value = first + (start if role == "past" else added)
            feeds[name] = frozen(np.array(value, first.dtype))
        return feeds

    def handed_on(self, outputs: Mapping[str, Value], before: Mapping[str, Value]) -> Feeds:
        """The next turn's cache. `before` is this turn's, and empty in turn 0."""
        return {
            one.past: before[one.past] if one.is_made_once and before else outputs[one.present]
            for one in self.decoder.caches
        }
