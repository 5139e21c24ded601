import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from IPython.core.interactiveshell import InteractiveShell

import onnxdbg
from onnxdbg._ui.cli import main
from tests.support import CASES, case, normal, parse, run_plainly

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIXTURES = {"pytorch": "torch", "gpu": "webgpu"}  # what a page's examples need


def examples(page):
    """Each Python block, with the text block that follows it at once, or ""."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def without_versions(text):
    text = re.sub(r"^Source: .*:(?=\d+$)", "Source: ", text, flags=re.MULTILINE)  # a cell's name
    return re.sub(r"onnxruntime \d[\d.]*", "onnxruntime", text.strip())


def commands(page):
    """Those in a block or within a line. A word in capitals marks a synopsis."""
    pattern = r"(?:^|`)onnxdbg ((?:compare|diagnose|record|debug)[\w-]* [^`\n]+)"
    found = re.findall(pattern, page.read_text("utf-8"), re.MULTILINE)
    return [command for command in found if not re.search(r"\b[A-Z]+\b", command)]


def write_a_failing_model():
    model, inputs = case("reshape_baked_length")
    onnx.save(onnx.parser.parse_model(model.read_text("utf-8")), "model.onnx")
    shutil.copy(inputs, "inputs.npz")


def write_a_model_and_its_int8_form():
    from onnxruntime.quantization import quantize_dynamic

    model = parse("""m (float[2,6,8] x, int64[2,6] attention_mask) => (float[2,6,8] y) {
        [project] y = MatMul(x, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 8), "w"))
    onnx.save(model, "model.onnx")
    quantize_dynamic("model.onnx", "model_quantized.onnx")
    np.savez("inputs.npz", x=normal(2, 6, 8), attention_mask=np.tri(2, 6, 4, np.int64))


@pytest.fixture
def readers_files(page, tmp_path, monkeypatch):
    """The working directory holds tests/cases, and the files that stand for the reader's own."""
    monkeypatch.chdir(shutil.copytree(CASES, tmp_path / "cases"))
    (write_a_model_and_its_int8_form if page.stem == "two-models" else write_a_failing_model)()


@pytest.fixture
def shell(readers_files, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setattr("sys.stdin", io.StringIO())  # the magic's console ends at once
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "onnxdbg")
    shell.user_ns.update(onnxdbg=onnxdbg, model="model.onnx", inputs=dict(np.load("inputs.npz")))
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    ("page", "name"),
    [pytest.param(p, FIXTURES.get(p.stem), id=p.name) for p in PAGES if examples(p)],
)
def test_the_examples_run_and_their_assertions_hold(page, name, shell, request):
    if name:
        request.getfixturevalue(name)
    for cell, shown in examples(page):
        done = shell.run_cell(cell)
        assert done.success, cell
        assert not shown or without_versions(str(done.result)) == without_versions(shown)


@pytest.mark.parametrize("page", [ROOT / "README.md"], ids=["README.md"])
def test_the_readme_shows_what_its_example_gives(page, shell):
    ((cell, shown),) = examples(page)
    finding = shell.run_cell(cell).result

    assert shell.user_ns["session"].stop.reason == "start"
    assert str(finding) == shown.strip()
    fixed = run_plainly("fixed.onnx", np.load("inputs.npz"))["y"]
    expected = np.load(CASES / "reshape_baked_length" / "expected.npz")["y"]
    np.testing.assert_allclose(fixed, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("page", "command"),
    [pytest.param(page, command, id=command) for page in PAGES for command in commands(page)],
)
def test_the_commands_run_and_find_what_is_wrong(page, command, readers_files, capsys):
    assert main(shlex.split(command)) == 1
    assert "1 finding in model" in capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
