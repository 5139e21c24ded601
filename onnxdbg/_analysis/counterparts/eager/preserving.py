"""Puts a module back as it was. `memory.py` undoes the writes to its tensors' elements."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters, its buffers, and the tensors that are plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor)
    }
    return dict(module.named_parameters()) | dict(module.named_buffers()) | plain


@contextmanager
def preserved(module: torch.nn.Module) -> Iterator[None]:
    """Attributes, the lists and dicts among them (which hold buffers and hooks), and chance."""
    spaces = [vars(part) for part in module.modules()]
    held = [value for space in spaces for value in space.values()]
    kinds = list, dict, set, deque
    containers: list[Any] = [*spaces, *(value for value in held if isinstance(value, kinds))]
    contents = [dict(one) if isinstance(one, dict) else copy(one) for one in containers]
    generators = [(one, one.get_state()) for one in held if isinstance(one, torch.Generator)]
    tensors = [(tensor, tensor.data) for tensor in weights_of(module).values()]
    python, numpy = random.getstate(), np.random.get_state()
    devices = {tensor.device for tensor, _ in tensors if tensor.device.type != "cpu"}
    kind = next((device.type for device in devices), "cpu")
    try:
        with torch.random.fork_rng([device.index for device in devices], device_type=kind):
            yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            if not _holds(container, content):
                container.clear()
                (container.update if isinstance(container, dict | set) else container.extend)(
                    content
                )
        for generator, state in generators:
            generator.set_state(state)
        for tensor, data in tensors:
            tensor.data = data
        random.setstate(python)
        np.random.set_state(numpy)


def _holds(container: Any, content: Any) -> bool:
    def items(one: Any) -> list[int]:
        return list(map(id, [*one, *one.values()] if isinstance(one, dict) else one))

    return items(container) == items(content)
