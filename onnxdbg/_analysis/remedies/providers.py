"""Keeps the nodes that a provider gets wrong on the CPU."""

from dataclasses import replace

from onnxdbg._analysis.remedies.fault import Fault
from onnxdbg._analysis.report import FindingRecord, Remedy
from onnxdbg._analysis.report.providers import provider_runner

# The providers that can be told which nodes to leave, with that option and its separator.
_LEAVES_NODES = {"WebGpuExecutionProvider": ("forceCpuNodeNames", "\n")}


def keep_on_cpu(fault: Fault) -> FindingRecord | None:
    runner, finding = provider_runner(fault.nodes), fault.finding
    if runner is None or finding.suspect == "model" or not finding.nodes:
        return None
    provider = runner.provider_of(finding.nodes[0].op)
    names = [node.name for node in finding.nodes]
    if provider not in _LEAVES_NODES or not all(names):
        return None
    option, separator = _LEAVES_NODES[provider]
    given = runner.runtime.options.get("providers") or runner.providers
    providers = dict((entry, {}) if isinstance(entry, str) else entry for entry in given)
    earlier = providers[provider].get(option, "").split(separator)
    kept = separator.join(dict.fromkeys(filter(None, [*earlier, *names])))
    providers[provider] = providers[provider] | {option: kept}
    them = "it" if len(names) == 1 else f"these {len(names)} nodes"
    text = f"Keep {them} on the CPU: give {provider} the option { ({option: kept})!r}."
    experiment = fault.experiment(Remedy(text, options={"providers": list(providers.items())}))
    if not fault.is_gone_in(experiment):
        return None
    return replace(fault, finding=finding.without_advice()).cured_by(experiment)
