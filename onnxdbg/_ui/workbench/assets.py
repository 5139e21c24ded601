"""The bundles that `npm run build` makes in `extension/`."""

from pathlib import Path

from onnxdbg._errors import OnnxDbgError, quoted

FOLDER = Path(__file__).with_name("static")
# The scripts that the browser may request.
SCRIPTS = ("workbench.js", "layout.js")


def script(name: str) -> bytes:
    if name not in SCRIPTS:
        raise OnnxDbgError(f"There is no script {quoted(name)}.")
    return (FOLDER / name).read_bytes()
