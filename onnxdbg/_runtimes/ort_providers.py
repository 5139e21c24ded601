"""onnxruntime on other providers than the CPU's: whether they start, and which nodes they take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import onnx

from onnxdbg._errors import OnnxDbgError
from onnxdbg._model import protos
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import Ref
from onnxdbg._runtimes.base import Outcome
from onnxdbg._runtimes.failures import Died, RunFailure
from onnxdbg._runtimes.one_node import OneNodeModel
from onnxdbg._runtimes.ort_messages import cleaned, complaint_in_log
from onnxdbg._runtimes.ort_runner import NO_FALLBACK, OrtRunner
from onnxdbg._runtimes.worker.ort_session import CPU
from onnxdbg._runtimes.worker.process import Worker

# A provider, with the names of the nodes that it takes as one kernel.
_Share = tuple[str, list[str]]
_ON_CPU = {"providers": [CPU], "plugins": []}


class ProviderRunner(OrtRunner):
    """A node that the whole model leaves to the CPU runs there alone too."""

    @cached_property
    def providers(self) -> list[str]:  # type: ignore[override]
        """They are started on a trivial model first, so that no node is blamed if one fails."""
        spec: dict[str, Any] = self._trivial_spec() | {"warnings": True}
        spec["config"].pop(NO_FALLBACK, None)
        worker = self.idle_worker()
        worker.take_log()
        try:
            reply = worker.request({"open": spec})
        except Died as crash:
            raise self._no_start(self._options.provider_names, crash.reason) from crash
        self._raise_set_up_error(reply)
        if "error" in reply:
            raise self._no_start(self._options.provider_names, cleaned(reply["error"]))
        for name in reply["wanted"]:
            if name not in reply["started"]:  # onnxruntime then goes on with the CPU
                raise self._no_start([name], complaint_in_log(worker.take_log()))
        return list(reply["wanted"])

    @property
    def compilers(self) -> list[str]:
        return list(dict.fromkeys(one for one, names in self._shares or () if names[1:]))

    def provider_of(self, op: Op) -> str | None:
        return self._placement.get(op.address) or self._ran_on.get(op)

    def provider_alone(self, op: Op) -> str | None:
        return self._ran_on.get(op) or self._placement.get(op.address)

    def caveats(self) -> list[str]:
        notes = super().caveats()
        if self._shares is None:
            return [*notes, "onnxruntime tells which provider runs a node only from version 1.24."]
        return notes + [
            f"{provider} compiles its nodes, so the check of each region that it fuses was "
            "skipped. Those were checked only through the model's outputs."
            for provider in self.compilers
        ]

    def batches(self) -> None:
        """Their answers do not say who ran a node."""

    def run_node(self, op: Op, values: Mapping[str, Ref]) -> Outcome:
        outcome = super().run_node(op, values)
        self._ran_on[op] = outcome.provider
        return outcome

    @cached_property
    def _ran_on(self) -> dict[Op, str | None]:
        return {}

    def _wrap(self, op: Op, values: Mapping[str, Ref]) -> OneNodeModel:
        on_cpu = op.is_standard("Constant") or self._placement.get(op.address) == CPU
        return OneNodeModel(op, values, on_cpu=on_cpu and not op.roles)

    def _node_spec(self, wrapped: OneNodeModel) -> dict[str, Any]:
        spec = super()._node_spec(wrapped) | {"placement": True}
        return spec | _ON_CPU if wrapped.on_cpu else spec

    def _provider_in(self, reply: Mapping[str, Any]) -> str | None:
        # onnxruntime may have expanded the node, and left some of its parts to the CPU.
        took = [provider for provider, _ in reply["shares"] or ()]
        return min(took, key=lambda provider: provider == CPU, default=None)

    def _request(self, worker: Worker, request: dict[str, Any]) -> dict[str, Any]:
        _ = self.providers
        try:
            return super()._request(worker, request)
        except RunFailure as failure:
            if "compiled nodes" not in failure.reason or "save_to" not in request.get("open", ()):
                raise
        # What can be saved is the graph that the provider is handed, after the basic passes.
        spec = request["open"]
        config = {key: value for key, value in spec["config"].items() if key != NO_FALLBACK}
        handed = spec | _ON_CPU | {"optimization": self.levels[:2][-1], "config": config}
        super()._request(worker, {"open": handed})
        return super()._request(worker, request | {"open": spec | {"save_to": ""}})

    @cached_property
    def _placement(self) -> dict[str, str]:
        """By address: the provider of each node in the whole model, before any fusion."""
        by_name = {name: provider for provider, names in self._shares or () for name in names}
        return {at: by_name[name] for at, name in self._names.items() if name in by_name}

    @cached_property
    def _names(self) -> dict[str, str]:
        """By address. A node keeps its own name if it can, since a provider's options use it."""
        ops = list(_nested_ops(self.model.graph))
        uses = Counter(op.name for op in ops)
        return {op.address: op.name if op.name and uses[op.name] == 1 else op.address for op in ops}

    @cached_property
    def _shares(self) -> list[_Share] | None:
        """Empty for a model that does not load. None if this onnxruntime does not tell."""
        ops, named = list(_nested_ops(self.model.graph)), None
        if any(self._names[op.address] != op.name for op in ops):
            named = onnx.ModelProto()
            named.CopyFrom(self.model.proto)
            self._rename(named.graph, "")
        spec: dict[str, Any] = self._model_spec(named, "none", None) | {"placement": True}
        spec["config"].pop(NO_FALLBACK, None)
        with suppress(RunFailure):
            shares = self._confirmed(lambda worker: self._request(worker, {"open": spec}))["shares"]
            return shares and list(shares)
        return []

    def _rename(self, graph: onnx.GraphProto, prefix: str) -> None:
        for number, node in enumerate(graph.node):
            node.name = self._names.get(f"{prefix}#{number}", node.name)
            for role, body in protos.subgraphs(node):
                self._rename(body, f"{prefix}#{number}/{role}/")

    def _no_start(self, names: list[str], reason: str) -> OnnxDbgError:
        who = " with ".join(names or self._options.plugins)
        return OnnxDbgError(
            f"{who} is installed in {self._options.python}, but does not start: {reason}"
        )


def _nested_ops(graph: Graph) -> Iterator[Op]:
    """Without those of functions, which onnxruntime renames."""
    for op in graph.ops:
        yield op
        for role in op.roles if op.function is None else ():
            yield from _nested_ops(op.body(role))
