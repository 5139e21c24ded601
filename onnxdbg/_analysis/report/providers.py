"""Says which onnxruntime provider ran each node, and treats CPU fallbacks as unchecked."""

from collections.abc import Mapping
from dataclasses import replace

from onnxdbg._analysis.compare import Comparison, Verdict
from onnxdbg._runtimes.base import Runner
from onnxdbg._runtimes.worker.ort_session import CPU

FELL_BACK = "it fell back to the CPU, where it agrees"
_DECLINED = "its provider takes it only beside other nodes, so it was checked only with those"


def provider_runner(nodes: Comparison) -> Runner | None:
    """The side whose providers are reported: one on an accelerator, or else the second."""
    sides = (nodes.other.kernels and nodes.other.kernels.runner, nodes.kernels.runner)
    with_providers = [side for side in sides if side and side.providers]
    return max(with_providers, key=lambda side: side.is_accelerated, default=None)


def providers_by_address(nodes: Comparison) -> dict[str, str]:
    """The provider of each step that onnxruntime ran, by the step's address."""
    if (runner := provider_runner(nodes)) is None:
        return {}
    found, is_accelerated = dict[str, str](), runner.is_accelerated
    for address, step in nodes.run.by_address.items():
        ran = step.runtime == runner.name or nodes.verdicts[address].state != "unchecked"
        # onnxruntime makes a weight of a Constant, which is then no provider's work.
        is_weight = is_accelerated and step.op.is_standard("Constant")
        if ran and not is_weight and (provider := runner.provider_of(step.op)):
            found[address] = provider
    return found


def without_fallbacks(nodes: Comparison, providers: Mapping[str, str]) -> Mapping[str, Verdict]:
    """Marks CPU fallbacks as unchecked, since they say nothing about the provider under test."""
    runner = provider_runner(nodes)
    if runner is None or not runner.is_accelerated:
        return nodes.verdicts
    verdicts = dict(nodes.verdicts)
    for address, provider in providers.items():
        op, verdict = nodes.run.by_address[address].op, verdicts[address]
        if verdict.state == "agree" and runner.provider_alone(op) == CPU:
            reason = FELL_BACK if provider == CPU else _DECLINED
            verdicts[address] = replace(verdict, state="unchecked", reason=reason)
    return verdicts
