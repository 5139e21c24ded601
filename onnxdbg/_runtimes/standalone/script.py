"""Runs model.onnx on test_data_set_0, as settings.json says. Exits with 1 if the fault shows."""

import json
import multiprocessing
import platform
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxdbg._runtimes.standalone.reference import PACKAGES, run

HERE = Path(__file__).parent
FAULT = 3  # the child's exit status, which no crash shares
MOST_RUNS, MOST_SECONDS = 20_000, 20  # for a fault that does not show in every run


def load(stem: str, declared: Any) -> dict[str, Any]:
    readers: dict[str, Any] = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "map_type": (onnx.MapProto, numpy_helper.to_dict),
    }
    values = {}
    for position, info in enumerate(declared):
        path = HERE / "test_data_set_0" / f"{stem}_{position}.pb"
        if path.exists():
            proto, convert = readers[info.type.WhichOneof("value")]
            values[info.name] = convert(proto.FromString(path.read_bytes()))
    return values


def differs(actual: Any, expected: Any, rtol: float, atol: float) -> bool:
    if isinstance(expected, dict):
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=False)
        return len(actual) != len(expected) or any(differs(a, b, rtol, atol) for a, b in pairs)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return True
    if "float" not in expected.dtype.name:
        return not np.array_equal(actual, expected)
    return not np.allclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def is_unsteady(model: onnx.ModelProto, feeds: dict[str, Any], settings: dict[str, Any]) -> bool:
    runs, end = run(model, feeds, settings), time.monotonic() + MOST_SECONDS
    first = next(runs)
    for number in range(2, MOST_RUNS):
        try:
            outputs = next(runs)
        except Exception as error:
            print(f"run {number} raises {str(error)!a}")
            return True
        for actual, value, (rtol, atol) in zip(
            outputs, first, settings["tolerances"], strict=False
        ):
            if differs(actual, value, rtol, atol):
                print(f"run 1 gives\n{value}\nrun {number} gives\n{actual}")
                return True
        if time.monotonic() > end:
            break
    return False


def breaks_declaration(model: onnx.ModelProto, values: dict[str, Any]) -> bool:
    sizes: dict[str, int] = {}
    for info in (*model.graph.input, *model.graph.output):
        declared, shape = (
            info.type.tensor_type.shape.dim,
            getattr(values.get(info.name), "shape", ()),
        )
        wanted = [
            sizes.setdefault(dim.dim_param, size) if dim.dim_param else dim.dim_value or size
            for dim, size in zip(declared, shape, strict=False)
        ]
        if declared and info.name in values and (len(declared), wanted) != (len(shape), [*shape]):
            print(f"{info.name!a} is {list(shape)}, and is declared as")
            print(ascii([dim.dim_param or dim.dim_value for dim in declared]), "with", ascii(sizes))
            return True
    return False


def shows_fault(settings: dict[str, Any]) -> bool:
    model, kind = onnx.load(HERE / "model.onnx"), settings["kind"]
    feeds, expected = load("input", model.graph.input), load("output", model.graph.output)
    if kind == "unsteady":
        return is_unsteady(model, feeds, settings)
    if kind == "optimizer":
        plain = next(run(model, feeds, settings | {"optimization": "none"}))
        expected = dict(zip(expected, plain, strict=False))
    try:
        outputs = next(run(model, feeds, settings))
    except Exception as error:
        print(f"{settings['runtime']} raises {str(error)!a}")
        return kind in ("error", "optimizer")
    if kind == "shapes":
        names = [info.name for info in model.graph.output]
        return breaks_declaration(model, feeds | dict(zip(names, outputs, strict=True)))
    if kind == "nonfinite":
        print("outputs:", outputs)
        return any(not np.isfinite(np.asarray(output, float)).all() for output in outputs)
    compared = zip(outputs, expected.items(), settings["tolerances"], strict=False)
    for actual, (name, value), (rtol, atol) in compared if kind != "error" else ():
        if differs(actual, value, rtol, atol):
            print(f"output {name!a}\nactual {np.shape(actual)}\n{actual}")
            print(f"expected {np.shape(value)}\n{value}")
            return True
    return False


def child(settings: dict[str, Any]) -> None:
    np.set_printoptions(threshold=48)
    sys.exit(FAULT if shows_fault(settings) else 0)


def main() -> int:
    settings = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in PACKAGES)
    print(f"Python {platform.python_version()}, {versions}", flush=True)
    # In a process of its own, since the fault may be a crash or a hang.
    process = multiprocessing.get_context("spawn").Process(target=child, args=(settings,))
    process.start()
    process.join(settings["timeout"] + 30)
    status = process.exitcode
    process.kill()
    if status == 1:
        print("The script itself failed.")
        return 2
    if status not in (0, FAULT):
        print("The process hangs." if status is None else f"The process dies ({status}).")
    print("The fault is gone." if status == 0 else "The fault shows.")
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
