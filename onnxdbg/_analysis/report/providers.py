"""Says which onnxruntime provider ran each node, and treats CPU fallbacks as unchecked."""

from collections.abc import Mapping
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison, Verdict
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.worker.ort_session import CPU

FELL_BACK = "it fell back to the CPU, where it agrees"


def provider_runner(nodes: Comparison) -> Runner | None:
    """The side whose providers are reported: one on an accelerator, or else the second."""
    sides = (nodes.other.kernels and nodes.other.kernels.runner, nodes.kernels.runner)
    with_providers = [side for side in sides if side and side.providers]
    return max(with_providers, key=lambda side: side.is_accelerated, default=None)


def providers_by_address(nodes: Comparison) -> dict[str, str]:
    """The provider of each step that onnxruntime ran, by the step's address."""
    runner, found = provider_runner(nodes), dict[str, str]()
    for address, step in nodes.run.by_address.items() if runner else ():
        assert runner is not None
        ran = step.runtime == runner.name or nodes.verdicts[address].state != "unchecked"
        if ran and (provider := runner.provider_of(step.op)):
            found[address] = provider
    return found


def without_fallbacks(nodes: Comparison, providers: Mapping[str, str]) -> Mapping[str, Verdict]:
    """Marks CPU fallbacks as unchecked, since they say nothing about the provider under test."""
    runner = provider_runner(nodes)
    if runner is None or not runner.is_accelerated:
        return nodes.verdicts
    fallen = {
        address: replace(verdict, state="unchecked", reason=FELL_BACK)
        for address, verdict in nodes.verdicts.items()
        if verdict.state == "agree" and providers.get(address) == CPU
        if not nodes.run.by_address[address].op.is_standard("Constant")
    }
    return {**nodes.verdicts, **fallen}
