"""The docstrings of the public names are the API reference."""

import inspect
import re
from functools import cached_property

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model
from onnxruntime.quantization import QuantType, quantize_dynamic

import onnxdbg
from onnxdbg._ui.demo import demo
from tests.support import case


def public_docstrings():
    for name in onnxdbg.__all__:
        owner = getattr(onnxdbg, name)
        yield name, owner.__doc__
        for key, member in vars(owner).items():
            is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if is_code and not key.startswith("_"):
                yield f"{name}.{key}", member.__doc__


DOCSTRINGS = dict(public_docstrings())
EXAMPLES = {
    name: inspect.cleandoc(found[1])
    for name, text in DOCSTRINGS.items()
    if (found := re.search(r"```python(\n.*?)```", text or "", re.DOTALL))
}


def test_every_public_name_has_a_docstring():
    assert [name for name, text in DOCSTRINGS.items() if not text] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs_on_the_demo_model(name, tmp_path, monkeypatch):
    model, inputs = demo()
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx")
    np.savez("inputs.npz", **inputs)
    onnx.save(model, "float.onnx")
    quantize_dynamic("float.onnx", "int8.onnx", weight_type=QuantType.QUInt8)
    onnx.save(parse_model(case("cache_forgets_position")[0].read_text("utf-8")), "decoder.onnx")

    exec(EXAMPLES[name], {"onnxdbg": onnxdbg, "batches": [inputs], **inputs})
