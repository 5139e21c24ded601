"""Reads what onnxruntime says, in its errors and in its log."""

import re
from collections.abc import Mapping

from onnxdbg._model.protos import normal_domain
from onnxdbg._runtimes.failures import RunFailure, TooNew, Unsupported

# They can be disabled like passes, but no call lists them and the log does not name them.
_REWRITE_RULES = (
    *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout"),
    *("ExpandElimination", "CastElimination", "CastChainElimination", "PreShapeNodeElimination"),
    *("NoopElimination", "DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
    *("NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
    *("MatMul_BatchNormalization_Fusion", "LabelEncoderFusion", "ClipQuantRewrite"),
    "ReluQuantRewrite",
)
_LACKS_KERNEL = re.compile(
    r"is not a registered function/op|No Op registered for|is deprecated in domain_version"
    r"|No opset import for domain"
)
_OPSET_TOO_NEW = re.compile(
    r"Opset (\d+) is under development.*support for domain (\S+) is till opset (\d+)", re.DOTALL
)
_IR_TOO_NEW = re.compile(r"Unsupported model IR version: (\d+), max supported IR version: (\d+)")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*? failed:"
    r"|Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: "
    # The C++ file and line, and the function there. Only beside a Unix path is that a signature.
    r"|\S*/\S+\.(?:cc|cpp|h):\d+ [\w:<>,*&{} ]*?[\w:<>~]+\(.*?\)(?:::<lambda\(.*?\))?>?(?: const)?"
    r"(?: \[with .*?\])? "
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[\w:~`'-]|<(?:[^<>]|<[^<>]*>)*>)+(?: ?\(\))? "
    r"|Node \(\) "
)
_LOGGED = re.compile(r"\[([EW]):onnxruntime:[^\]]*\] (.*)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PASS = re.compile(r"GraphTransformer (\S+) modified: 1")
_ANY_PASS = re.compile(r"GraphTransformer (\S+) modified")
_BEGUN = re.compile(r"Applying graph transformer (\S+) on step|GraphTransformer \S+ modified")


class LoadFailure(RunFailure):
    """onnxruntime refuses the model before running any of it."""


def cleaned(text: str) -> str:
    """An error without its codes and its place in onnxruntime's source."""
    return " ".join(_NOISE.sub("", text).split())


def complaint_in_log(log: str) -> str:
    """The first error, or else the last warning."""
    lines = _LOGGED.findall(_COLOUR.sub("", log))
    said = [text for level, text in lines if level == "E"] or [text for _, text in lines[-1:]]
    return cleaned(said[0]) if said else "onnxruntime logs no reason."


def failure_from(runtime: str, reply: Mapping[str, str]) -> RunFailure:
    text = reply["error"]
    if too_new := _OPSET_TOO_NEW.search(text):
        opset, domain, newest = too_new.groups()
        lack = TooNew(runtime, f"it loads {domain} up to opset {newest}, and not {opset}")
        lack.domain, lack.newest = normal_domain(domain), int(newest)
        return lack
    if too_new := _IR_TOO_NEW.search(text):
        version, newest = too_new.groups()
        lack = TooNew(runtime, f"it reads up to IR version {newest}, and not {version}")
        lack.newest = int(newest)
        return lack
    reason = cleaned(text)
    if reply["kind"] == "NotImplemented" or _LACKS_KERNEL.search(text):
        return Unsupported(runtime, reason.removesuffix(" with name ''"))
    return (LoadFailure if reply["stage"] == "load" else RunFailure)(runtime, reason)


def every_pass_in_log(log: str) -> list[str]:
    """Also those that changed nothing."""
    return list(dict.fromkeys([*_ANY_PASS.findall(log), *_REWRITE_RULES]))


def passes_in_log(log: str) -> list[str]:
    """Latest first: an earlier pass that only prepares the ground cures a fault too."""
    # A pass that began and never ended is the one that crashed or raised.
    unfinished = filter(None, _BEGUN.findall(log)[-1:])
    applied = list(dict.fromkeys([*_PASS.findall(log), *unfinished]))[::-1]
    # The log names the rewrite rules only by the passes that apply them all. An older onnxruntime
    # does not name a pass that raises, so the rules are always candidates.
    of_rules = [name for name in applied if "RuleBased" in name]
    others = [name for name in applied if name not in of_rules]
    return [*others, *_REWRITE_RULES, *of_rules]
