import json
import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxdbg
from tests.support import CASES, case, names, needs_newer, needs_two_cores, run_repaired

LABELS = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(CASES.glob("*/case.json"))
}
UPSTREAM = [name for name, label in LABELS.items() if label["wrong_side"] == "reference"]
# test_load_errors.py has these.
OLDER = [name for name, label in LABELS.items() if "needs_onnxruntime" in label]
MARKS = {
    "cast_int4_rounding": needs_newer("onnxruntime", "1.22", "casts no 4 or 2 bits"),
    "optimiser_crashes": needs_newer("onnxruntime", "1.22", "loads this model"),
    "scatternd_race": needs_two_cores,
    "two_passes_one_load_error": needs_newer("onnxruntime", "1.22", "does not load opset 23"),
}
FAULTY = [
    pytest.param(name, marks=MARKS.get(name, ())) for name in LABELS if name not in UPSTREAM + OLDER
]
REPAIRABLE = [case for case in FAULTY if "repair" in LABELS[case.values[0]]]
# What `should_say` comes to, in the product's words.
SAYS = {
    "batch_loop_unrolled": ["declared float32[B, 2] with B = 3", "reads only row 0"],
    "dynamic_quant_batch_dependence": ["depend on the other rows", "DynamicQuantizeLinear"],
    "dropout_training_removed": ['"n5" has training_mode set', "the results would be random"],
    "fp16_cast_left_at_float": ['Cast "n3", whose result "t3" is declared float16', "to=FLOAT16"],
    "input_channels_last": ["channels-last", "with (0, 3, 1, 2)"],
    "longer_than_position_table": ["S can be at most 16", "truncate"],
    "nothing_detected": ['NonZero "n4" selected nothing', "undetermined", "write the size"],
    "roialign_inverted_box": ["box 1", "x2 < x1", 'the input "r"'],
    "scatternd_race": [
        "from run to run",
        "intra_op_num_threads = 1",
        "not the fault of an optimiser",
    ],
    "size_not_multiple_of_stride": ["H = 17", "a multiple of 8: 16, 24"],
    "slice_starts_rank2": ["starts must have rank 1", 'Unsqueeze "n2"', "The model is invalid"],
    "unregistered_custom_op": ["vendor.grid_sampler is a custom operator", "custom_op_libraries"],
    "two_passes_one_load_error": ["disabled_optimizers=['QDQS8ToU8Transformer']"],
}


def label_of(name):
    if "needs_cpu" in LABELS[name] and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip(f"it fails only on {LABELS[name]['needs_cpu']}")
    return LABELS[name]


@pytest.mark.parametrize("name", UPSTREAM)
def test_upstreams_faults_raise_no_alarm(name):
    report = onnxdbg.diagnose(*case(name))
    assert report.ok, report


@pytest.mark.parametrize("name", FAULTY)
def test_the_first_finding_is_the_root_cause_and_can_be_reproduced(name, tmp_path):
    label = label_of(name)
    with onnxdbg.debug(*case(name)) as session:
        report = session.diagnose(**label.get("options", {}))
        finding = report.findings[0]
        assert session.goto(finding.nodes[0].address).node.name == finding.nodes[0].name

    assert len(report.findings) == 1, report
    assert finding.kind == label["kind"]
    assert set(names(finding)) & set(label["culprits"]) or not label["culprits"]
    assert len(set(names(finding)) - set(label["culprits"])) <= 2
    assert finding.optimizer == label.get("optimizer", finding.optimizer)
    assert (finding.optimizer is not None) == (finding.kind == "optimizer")
    if label["wrong_side"] != "unclear":
        assert finding.suspect == label["wrong_side"]
    assert [words for words in SAYS.get(name, ()) if words not in str(finding)] == [], finding
    assert len(str(report).splitlines()) <= 24

    folder = finding.reproduce(tmp_path / "bug report")
    done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "onnxruntime 1." in (folder / "README.md").read_text()


@pytest.mark.parametrize("name", REPAIRABLE)
def test_a_repair_changes_one_thing_and_runs_in_plain_onnxruntime(name):
    label, (path, inputs) = label_of(name), case(name)
    report = onnxdbg.diagnose(path, inputs)
    repair, given = report.repair(), np.load(inputs)
    changed = {
        "model": repair.model != onnx.parser.parse_model(path.read_text()),
        "inputs": not all(np.array_equal(repair.inputs[key], given[key]) for key in given),
        "options": bool(repair.options),
    }
    first, second = run_repaired(repair), run_repaired(repair)

    assert repair.report.ok, repair
    assert repair.changes == [report.findings[0].remedy]
    assert [part for part in changed if changed[part]] == [label["repair"]]
    onnx.checker.check_model(repair.model)
    np.testing.assert_equal(first, second)
    expected = path.with_name("expected.npz")
    for output, value in np.load(expected).items() if expected.exists() else ():
        tolerance = 4e-3 if "float16" in path.read_text() else 1e-5
        np.testing.assert_allclose(first[output], value, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", ["batchnorm_opset9", "softmax_opset11"])
def test_without_corrections_upstreams_kernel_is_named_and_suspected(name):
    runtime = onnxdbg.runtime("reference", corrections=False)
    (finding,) = onnxdbg.diagnose(*case(name), runtime=runtime).findings
    assert (names(finding), finding.suspect) == (LABELS[name]["culprits"], "reference")
