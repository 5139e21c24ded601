"""Starts JupyterLab on the tour, or on a model."""

import importlib.util
import shutil
from pathlib import Path
from urllib.parse import quote

import numpy as np
import onnx

from onnxdbg._errors import OnnxDbgError
from onnxdbg._ui.demo import demo

_DEMO_FOLDER = "onnxdbg-demo"
# The JupyterLab extension claims files by these endings.
_MODEL_SUFFIXES = (".onnx", ".onnxtxt")


def open_demo(jupyter_args: list[str]) -> int:
    _require_jupyterlab()
    folder = Path(_DEMO_FOLDER).absolute()
    try:
        write_demo(folder)
    except OSError as error:
        raise OnnxDbgError(
            f"Cannot write the tour to {folder}: {error.strerror}. Run this in another folder."
        ) from error
    return _launch(folder / "tour.ipynb", jupyter_args)


def open_model(path: Path, jupyter_args: list[str]) -> int:
    _require_jupyterlab()
    if not path.is_file():
        raise OnnxDbgError(f"Cannot read the model {path}: there is no such file.")
    if path.suffix.lower() not in _MODEL_SUFFIXES:
        raise OnnxDbgError(
            f"JupyterLab opens models that end in {' or '.join(_MODEL_SUFFIXES)}. "
            f"Rename {path.name}, or use %onnx_debug in a notebook."
        )
    return _launch(path.absolute(), jupyter_args)


def write_demo(folder: Path) -> None:
    """Writes the tour's missing files.

    Existing files are kept, since the user may have edited them.
    """
    folder.mkdir(exist_ok=True)
    # A wheel has the notebooks beside this file. A checkout has them at its top.
    shipped = Path(__file__).with_name("notebooks")
    source = shipped if shipped.is_dir() else Path(__file__).parents[2] / "notebooks"
    for notebook in source.glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)
    model, inputs = demo()
    if not (folder / "classifier.onnx").exists():
        onnx.save(model, folder / "classifier.onnx")
    if not (folder / "rings.npz").exists():
        np.savez(folder / "rings.npz", image=inputs["image"])


def _require_jupyterlab() -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise OnnxDbgError(
            "JupyterLab is not installed. Install onnxdbg with its extra `lab`, "
            "or run `pip install jupyterlab`."
        )


def _launch(file: Path, jupyter_args: list[str]) -> int:
    from jupyterlab.labapp import LabApp

    given = {argument.partition("=")[0] for argument in jupyter_args}
    defaults = {
        ("--ServerApp.ip", "--ip"): "127.0.0.1",
        # In a container everyone is root, and the server still asks for its token.
        ("--ServerApp.allow_root", "--allow-root"): True,
        ("--ServerApp.root_dir", "--notebook-dir"): file.parent,
        ("--LabApp.default_url",): f"/lab/tree/{quote(file.name)}",
    }
    own = [f"{names[0]}={value}" for names, value in defaults.items() if given.isdisjoint(names)]
    LabApp.launch_instance([*own, *jupyter_args])  # type: ignore[no-untyped-call]
    return 0
