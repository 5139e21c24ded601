import json
import platform
import subprocess
import sys

import pytest

import onnxdbg
from tests.support import CASES, case, names, needs_newer, needs_two_cores

LABELS = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(CASES.glob("*/case.json"))
}
UPSTREAM = [name for name, label in LABELS.items() if label["wrong_side"] == "reference"]
MARKS = {
    "cast_int4_rounding": needs_newer("onnxruntime", "1.22", "casts no 4 or 2 bits"),
    "optimiser_crashes": needs_newer("onnxruntime", "1.22", "loads this model"),
    "scatternd_race": needs_two_cores,
}
FAULTY = [pytest.param(name, marks=MARKS.get(name, ())) for name in LABELS if name not in UPSTREAM]


@pytest.mark.parametrize("name", UPSTREAM)
def test_upstreams_faults_raise_no_alarm(name):
    report = onnxdbg.diagnose(*case(name))
    assert report.ok, report


@pytest.mark.parametrize("name", FAULTY)
def test_the_first_finding_is_the_root_cause_and_can_be_reproduced(name, tmp_path):
    label = LABELS[name]
    if "needs_cpu" in label and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip(f"it fails only on {label['needs_cpu']}")
    with onnxdbg.debug(*case(name)) as session:
        report = session.diagnose(**label.get("options", {}))
        finding = report.findings[0]
        assert session.goto(finding.nodes[0].address).node.name == finding.nodes[0].name

    assert len(report.findings) == 1, report
    assert finding.kind == label["kind"]
    assert set(names(finding)) & set(label["culprits"]) or not label["culprits"]
    assert len(set(names(finding)) - set(label["culprits"])) <= 2
    assert finding.optimizer == label.get("optimizer")
    assert label["wrong_side"] == "unclear" or finding.suspect in (label["wrong_side"], None)
    assert len(str(report).splitlines()) <= 24

    folder = finding.reproduce(tmp_path / "bug report")
    done = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "onnxruntime 1." in (folder / "README.md").read_text()


@pytest.mark.parametrize("name", ["batchnorm_opset9", "softmax_opset11"])
def test_without_corrections_upstreams_kernel_is_named_and_suspected(name):
    runtime = onnxdbg.runtime("reference", corrections=False)
    (finding,) = onnxdbg.diagnose(*case(name), runtime=runtime).findings
    assert (names(finding), finding.suspect) == (LABELS[name]["culprits"], "reference")
