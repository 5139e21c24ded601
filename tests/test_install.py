"""The package as users get it: outside the checkout, with no Node and no Graphviz program."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import case, unavailable

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import sys, onnxdbg
from onnxdbg._api.view import unwrap
from onnxdbg._ui import lab
from onnxdbg._ui.workbench.widget import show_widget
from pathlib import Path

assert Path(onnxdbg.__file__).is_relative_to(sys.prefix)
assert Path(sys.prefix, "share/jupyter/labextensions/onnxdbg/package.json").is_file()
lab.write_demo(Path("demo"))
assert Path("demo/tour.ipynb").is_file()
with onnxdbg.debug("demo/classifier.onnx", "demo/rings.npz") as session:
    assert show_widget(unwrap(session), None).model_id
    assert session.diagnose().findings
"""


def test_ci_pins_each_dependency_to_the_oldest_version_that_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = (ROOT / ".ci" / "oldest.txt").read_text(encoding="utf-8").splitlines()
    pins = {Requirement(line) for line in lines if "==" in line}
    assert {Requirement(floor.replace(">=", "==")) for floor in project["dependencies"]} <= pins


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(params=["wheel", "git"])
def requirement(request, tmp_path):
    if request.param == "git":
        if not (shutil.which("git") and (ROOT / ".git").exists()):
            unavailable("this is not a git checkout")
        return f"git+{ROOT.as_uri()}"
    built = run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    if built.returncode:
        unavailable(f"cannot build: {built.stdout}{built.stderr}")
    return next((tmp_path / "dist").glob("*.whl"))


def test_it_installs_and_runs_the_main_job(requirement, tmp_path):
    prefix = tmp_path / "env"
    venv.create(prefix)
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    python = shutil.which("python", path=paths["scripts"])
    # The dependencies are borrowed from the environment of the tests, which saves minutes.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    installed = run(python, "-m", "pip", "install", "--ignore-installed", "--no-deps", requirement)
    if installed.returncode:
        unavailable(f"cannot install: {installed.stderr}")

    bare = {"cwd": tmp_path, "env": os.environ | {"PATH": paths["scripts"]}}
    model, inputs = case("maxpool_valid_ceil")
    command = shutil.which("onnxdbg", path=paths["scripts"])
    compared = run(command, "compare", model, "--inputs", inputs, "--html", "page.html", **bare)
    debugged = run(python, "-c", MAIN_JOB, **bare)

    assert (compared.returncode, compared.stderr) == (1, "")
    assert 'MaxPool "n4"' in compared.stdout
    assert debugged.returncode == 0, debugged.stderr
