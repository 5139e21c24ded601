"""Knows which recorded tensor each of PyTorch's is, also after writes through a view.

Nothing is copied until it is about to be overwritten.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

import ml_dtypes
import numpy as np
import torch

from onnxdbg._analysis.counterparts.eager.recording import Operation, Tensor
from onnxdbg._model.values import Array, Ref, frozen


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    return np.asarray(tensor.numpy(force=True))


def _is_plain(tensor: torch.Tensor) -> bool:
    own_class = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return own_class and tensor.layout == torch.strided and not tensor.is_nested


@dataclass
class _Block:
    """One allocation. `views` are those that no write has outdated, each with its alias."""

    is_new: bool
    views: dict[Hashable, tuple[Tensor, torch.Tensor]] = field(default_factory=dict)
    outdated: dict[Hashable, Tensor] = field(default_factory=dict)
    writes: list[Operation] = field(default_factory=list)
    # What keeps its address from being used again.
    held: list[torch.Tensor] = field(default_factory=list)


class Memory:
    """`after_writes` records what some writes did to an older tensor, as one more operation."""

    def __init__(self, after_writes: Callable[[Tensor | None, list[Operation]], Operation]) -> None:
        self._after_writes = after_writes
        self._blocks: dict[Hashable, _Block] = {}
        # The memory that was there before the run and has been written to, with its old content.
        self._saved: dict[Hashable, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def knows(self, tensor: torch.Tensor) -> bool:
        address, view = _address(tensor)
        return address in self._blocks and view in self._blocks[address].views

    def read(self, tensor: torch.Tensor) -> Tensor:
        address, view = _address(tensor)
        block = self._blocks.get(address)
        if block is not None and view in block.views:
            return block.views[view][0]
        if block is None or not block.writes:
            return self.add(tensor, None)
        old = block.outdated.get(view)
        later = [write for write in block.writes if old is None or write.time >= old.time]
        return self.add(tensor, self._after_writes(old, later))

    def add(self, tensor: torch.Tensor, maker: Operation | None) -> Tensor:
        address, view = _address(tensor)
        # An alias keeps its shape if the tensor's is changed in place.
        alias = tensor.detach()
        shape = () if tensor.is_nested else tuple(tensor.shape)
        made = Tensor(Ref.lazy(partial(to_array, alias)), shape, maker)
        if maker is not None:
            made.varies = maker.random or any(one.varies for one in maker.inputs)
            made.is_weight = maker.moves and any(one.is_weight for one in maker.inputs[:1])
            maker.outputs.append(made)
        block = self._blocks.setdefault(address, _Block(is_new=maker is not None))
        if view in block.views:
            _copy_out(*block.views[view])
        block.views[view] = made, alias
        block.held.append(tensor)
        return made

    def before_write(self, tensor: torch.Tensor, write: Operation) -> None:
        address, _ = _address(tensor)
        block = self._blocks[address]
        if not block.is_new and address not in self._saved and _is_plain(tensor):
            storage = tensor.untyped_storage()
            self._saved[address] = storage, storage.clone()
        _outdate(block)
        block.writes.append(write)

    def undo_writes(self) -> None:
        for address, (storage, content) in self._saved.items():
            _outdate(self._blocks[address])
            if storage.nbytes() != content.nbytes():
                storage.resize_(content.nbytes())
            storage.copy_(content)


def _outdate(block: _Block) -> None:
    for view, (recorded, alias) in block.views.items():
        _copy_out(recorded, alias)
        block.outdated[view] = recorded
    block.views.clear()


def _copy_out(recorded: Tensor, alias: torch.Tensor) -> None:
    recorded.ref = Ref(frozen(to_array(alias.clone())))


def _address(tensor: torch.Tensor) -> tuple[Hashable, Hashable]:
    """Of its memory, and of its view on that."""
    if not (_is_plain(tensor) and tensor.numel()):
        return id(tensor), None
    view = tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype
    return (tensor.device, tensor.untyped_storage().data_ptr()), (*view, tensor.is_conj())
