import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

import onnxdbg
from tests import real_models
from tests.support import unavailable

# What each of these fixtures needs. Their tests are marked `needs`, and get a second run in CI.
FIXTURE_NEEDS = {
    **dict.fromkeys(("resnet50", "distilgpt2", "torch"), ("torch",)),
    **dict.fromkeys(("openvino", "openvino_provider"), ("openvino",)),
    "webgpu": ("onnxruntime_ep_webgpu",),
    "older_python": (),
}

# The quick tests: some of every part, and together under two minutes on two cores.
QUICK = (
    *(f"{folder}/" for folder in ("corrections", "engine", "properties", "ui")),
    *(f"model/test_{name}" for name in ("inputs", "loading", "stamps", "untrusted")),
    *(f"analysis/test_{name}" for name in ("verdicts", "one_verdict", "optimiser")),
    *(f"two_models/test_{name}" for name in ("causes", "hidden", "report")),
    *(f"workbench/test_{name}" for name in ("backend", "tensors")),
    "microsoft/test_reports",
    "generation/test_one_turn",
    "runtimes/test_reference",
    "test_public_surface",
)
NOT_QUICK = ("corrections/test_sweep", "engine/test_limits")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # A test may also ask for a fixture by a parameter called `name`.
        name = item.callspec.params.get("name") if hasattr(item, "callspec") else None
        fixtures = {*item.fixturenames, str(name)}
        for fixture in fixtures & FIXTURE_NEEDS.keys():
            item.add_marker(pytest.mark.needs(*FIXTURE_NEEDS[fixture]))
        downloads = fixtures & {*real_models.MODELS, *FIXTURE_NEEDS}
        path = item.nodeid.removeprefix("tests/")
        if path.startswith(QUICK) and not path.startswith(NOT_QUICK) and not downloads:
            item.add_marker(pytest.mark.quick)


def pytest_runtest_setup(item):
    for package in (name for mark in item.iter_markers("needs") for name in mark.args):
        if find_spec(package) is None:
            pytest.skip(f"{package} is missing: .ci/extras installs it")


def python_with(name, *packages):
    """An environment with only numpy and these."""
    prefix = real_models.EXPORTS / f"{name}-{sys.implementation.cache_tag}"
    scripts = sysconfig.get_path("scripts", "venv", {"base": prefix})
    with real_models.alone(prefix.name):
        if not prefix.exists():
            venv.create(prefix)
        python = shutil.which("python", path=scripts)
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps"]
        done = subprocess.run([*command, "numpy", *packages], capture_output=True, text=True)
    if done.returncode:
        unavailable(f"cannot install {name}: {done.stderr}")
    return python


@pytest.fixture(scope="session")
def older_python():
    if sys.version_info >= (3, 14):
        pytest.skip("onnxruntime 1.22 has no build for this Python: .ci/extras has an older one")
    return python_with("onnxruntime-1.22", "onnxruntime==1.22.*")


@pytest.fixture(scope="session")
def openvino_provider():
    """Makes a runtime on that provider, from its options."""
    python = python_with(
        "onnxruntime-openvino", "onnxruntime-openvino==1.24.1", "packaging", "flatbuffers"
    )

    def make(**options):
        providers = [("OpenVINOExecutionProvider", options)]
        return onnxdbg.runtime("onnxruntime", providers=providers, python=python)

    return make


@pytest.fixture
def webgpu(monkeypatch):
    """Its real shaders, on the software Vulkan driver that comes with Chromium."""
    driver = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
    if not driver.exists():
        unavailable("Debian's chromium is missing: .ci/run installs it")
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(driver))
    return onnxdbg.runtime("onnxruntime", plugins=["onnxruntime_ep_webgpu"])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def real_model_fixture(name):
    @pytest.fixture(name=name, scope="session")
    def fixture():
        """The model's path, and inputs for it."""
        try:
            with real_models.alone(name):
                return real_models.MODELS[name]()
        except (real_models.Unavailable, ModuleNotFoundError) as error:
            unavailable(str(error))

    return fixture


minilm = real_model_fixture("minilm")
minilm_int8 = real_model_fixture("minilm_int8")
piper = real_model_fixture("piper")
kokoro = real_model_fixture("kokoro")
resnet50 = real_model_fixture("resnet50")
distilgpt2 = real_model_fixture("distilgpt2")
