"""What the Node panel says of one node."""

import inspect
import re
from typing import Any

import numpy as np
import onnx

from onnxdbg._engine.execution import expansion
from onnxdbg._engine.frames import frame_name
from onnxdbg._engine.viewpoint import iterations_in
from onnxdbg._model.graph import Graph, Op
from onnxdbg._model.values import Ref, describe, describe_type, describe_with_content
from onnxdbg._runtimes.microsoft.documentation import described, documented_version
from onnxdbg._ui.workbench.boxes import parameter_name
from onnxdbg._ui.workbench.figures import place
from onnxdbg._ui.workbench.lookup import Sighting, worst_row
from onnxdbg._ui.workbench.protocol import Code, NodeDetails, ValueLine
from onnxdbg._ui.workbench.tensors import one_line
from onnxdbg._ui.workbench.views import error_text

_LONGEST_ATTRIBUTE = 300
_MOST_LOG_LINES = 200


def value_line(name: str, ref: Ref | None, role: str = "", declared: str = "") -> ValueLine:
    kind, summary = (
        (describe(ref.get()), one_line(ref.get())) if ref else (declared, "not computed")
    )
    return {"name": name, "role": role, "known": ref is not None, "type": kind, "summary": summary}


def node_details(seen: Sighting, *, saved: bool = False) -> NodeDetails:
    """Builds the Node panel's data.

    A `saved` report omits weights' values, which may be private.
    """
    op = seen.node.op

    def line(name: str, role: str = "") -> ValueLine:
        annotation, ref = op.graph.annotations.get(name), seen.ref(name)
        if saved and ref is not None and ref.constant:
            return {**value_line(name, None, role, describe(ref.get())), "summary": ""}
        return value_line(name, ref, role, describe_type(annotation) if annotation else "")

    inputs = [line(name, parameter_name(op, at)) for at, name in enumerate(op.inputs) if name]
    nearest = seen.nearest()
    return {
        "execution": execution_name(op.graph, seen.node.frame),
        "remark": _remark(seen),
        "nearest": place(nearest) if nearest else None,
        "domain": op.domain,
        "opset": documented_version(op),
        "inputs": inputs + [line(name, "captured") for name in op.captures],
        "outputs": [line(name) for name in op.outputs if name],
        "logged": [line(name) for name in seen.logged],
        "attributes": [
            (name, _attribute_text(value))
            for name, value in op.attributes.items()
            if name not in op.roles
        ],
        "facts": _facts(seen),
        "roles": list(op.roles),
        "expandable": _expandable(seen),
        "log": list(seen.step.log[:_MOST_LOG_LINES]) if seen.step else [],
        "source": _source(seen),
        "comment": op.proto.doc_string,
    }


def execution_name(graph: Graph, frame: str) -> str:
    """Names a frame, as in `Loop[3] › then_branch`. The main graph's name is empty."""
    names = []
    for iteration in reversed(iterations_in(frame)):
        assert graph.owner is not None
        names.append(frame_name(graph, iteration))
        graph = graph.owner.graph
    return " › ".join(reversed(names))


def _remark(seen: Sighting) -> str | None:
    if seen.step is None:
        return "It has not run here." if seen.node.frame and seen.position is None else None
    if seen.own is not None and seen.own.step is None:
        return "The session has not run it yet. These values are from the report's run."
    return None


def documentation(domain: str, op: str, opset: int) -> str:
    if onnx.defs.has(op, opset, domain):
        schema = onnx.defs.get_schema(op, opset, domain)
        formals: list[Any] = [*schema.inputs, *schema.outputs, *schema.attributes.values()]
        text, items = schema.doc or "", [(item.name, item.description) for item in formals]
    else:
        text, items = described(domain, op)
    parts = [f"{op}, version {opset}", inspect.cleandoc(text)]
    parts += [f"{name}: {' '.join(description.split())}" for name, description in items]
    return "\n\n".join(parts)


def _facts(seen: Sighting) -> list[tuple[str, str]]:
    facts = []
    if seen.step is not None:
        facts.append(("time", f"{seen.step.seconds * 1000:.3g} ms in {seen.step.runtime}"))
    rows = [row for name in seen.node.op.outputs if (row := seen.comparison(name))]
    if row := worst_row(rows):
        facts.append(("verdict", f"{row.verdict}: {row.reason}" if row.reason else row.verdict))
        if provider := seen.index and seen.index.report.providers.get(seen.node.address):
            facts.append(("provider", provider))
        errors = {"own error": row.own, "accumulated": row.accumulated, "end to end": row.shipped}
        known = {term: gap.relative for term, gap in errors.items() if not np.isnan(gap.error)}
        facts += [(term, error_text(error) or "inf") for term, error in known.items()]
        figures = {
            "largest gap": (row.own.error, "{:.2g} of the largest element"),
            "cosine": (row.own.cosine, "{:.9g}"),
            "SQNR": (row.own.sqnr, "{:.1f} dB"),
        }
        facts += [(term, form.format(x)) for term, (x, form) in figures.items() if not np.isnan(x)]
    return facts


def _expandable(seen: Sighting) -> bool:
    op, position = seen.node.op, seen.position
    if seen.own is None or position is None or position.index != op.index or op.roles:
        return False
    inputs = {name: ref for name in op.reads if (ref := position.lookup(name))}
    return len(inputs) == len(op.reads) and expansion(op, inputs) is not None


def _source(seen: Sighting) -> Code | None:
    source = seen.node.source
    if source is None:
        return None
    return {"place": str(source), "code": _code_at(seen.node.op, source.file, source.line)}


def _code_at(op: Op, file: str | None, line: int | None) -> str | None:
    """The source line as the exporter recorded it.

    The file is never opened, since an untrusted model must not choose what is read.
    """
    frame = re.compile(rf'File "{re.escape(file or "")}", line {line}\b.*\n +(?!File ")(\S.*)')
    found = (frame.search(entry.value) for entry in op.proto.metadata_props)
    return next((match[1] for match in found if match), None)


def _attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return describe_with_content(value)
    if isinstance(value, list):
        text = f"[{', '.join(_attribute_text(item) for item in value[:_LONGEST_ATTRIBUTE])}]"
    else:
        text = str(np.float32(value) if isinstance(value, float) else value)
    return text if len(text) <= _LONGEST_ATTRIBUTE else f"{text[:_LONGEST_ATTRIBUTE]}…"
