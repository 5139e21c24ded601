"""A model is untrusted data: its text steers no terminal, and is never run."""

import io
import sys

import onnx
import pytest

import onnxdbg
from onnxdbg import OnnxDbgError
from onnxdbg._ui.cli import main
from tests.support import parse

ESCAPE = "\x1b[2J"


@pytest.fixture
def model():
    model = parse("m (float[N] x) => (float[N] y) { a = Neg(x)  y = Sqrt(a) }")
    graph, (first, second) = model.graph, model.graph.node
    graph.name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = ESCAPE
    graph.input[0].name = first.input[0] = f"x{ESCAPE}"
    first.output[0] = second.input[0] = f"a{ESCAPE}"
    for node in graph.node:
        node.name, node.doc_string = node.op_type + ESCAPE, f"{ESCAPE}.py(3): forward"
    return model


@pytest.mark.parametrize("command", ["debug", "diagnose --reproduce bug", "record -o trace"])
def test_no_command_prints_an_escape(model, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("list\nnode\nvalues\nwhere\nstep\ndiagnose\n"))
    onnx.save(model, "m.onnx")
    assert main([*command.split(), "m.onnx"]) != 2

    printed = "".join(
        [*capsys.readouterr(), *(f.read_text("utf-8") for f in tmp_path.glob("*/*.md"))]
    )
    assert "\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_no_object_or_error_shows_an_escape(model):
    with pytest.raises(OnnxDbgError) as raised:
        onnxdbg.debug(model, {})
    session = onnxdbg.debug(model)
    point, stop = session.break_at("Sqrt"), session.resume()
    shown = raised.value, session, point, stop, stop.node.source, session.stack, session.trace[0]

    assert "\x1b" not in "".join(f"{thing} {thing!r}" for thing in shown)


@pytest.mark.parametrize("field", ["op_type", "name", "domain"])
def test_a_name_cannot_add_a_line_to_a_report(field):
    model = parse("m (float[1] x) => (float[1] y) { y = Sqrt(x) }")
    setattr(model.graph.node[0], field, "Odd\nNo finding in m")
    lines = str(onnxdbg.diagnose(model, [[-1]])).splitlines()
    assert not any(line.strip().startswith("No finding") for line in lines)


def test_no_text_of_a_model_is_compiled():
    code, compiled = "canary + 1", []
    sys.addaudithook(
        lambda event, args: event == "compile" and code in str(args[0]) and compiled.append(args)
    )
    nodes = [
        f'y = Einsum<equation = "{code}">(x)',
        f'y = RNN<hidden_size = 1, activations = ["{code}"]>(x, x, x)',
        f'y = Gelu<approximate = "{code}">(x)',
        f'y = Conv<auto_pad = "{code}">(x, x)',
        f's = Constant<value_string = "{code}">()  y = Cast<to = 1>(s)',
    ]
    for corrections in (True, False):
        runtime = onnxdbg.runtime("reference", corrections=corrections)
        for node in nodes:
            model = parse(f"m (float[1,1,N] x) => (float[] y) {{ {node} }}")
            model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = code
            onnxdbg.record(model, runtime=runtime, dims={code: 1})

    assert compiled == []
    eval(code, {"canary": 0})
    assert compiled
