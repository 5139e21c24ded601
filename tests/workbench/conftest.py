import itertools
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from playwright.sync_api import Error, sync_playwright

from tests.support import unavailable
from tests.workbench.jupyter import Notebook, Workbench, chromium_path, serving, watched_page

_numbers = itertools.count()


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=chromium_path())
        except Error:
            unavailable("No Chromium: put one on PATH, or run `playwright install chromium`.")
        yield chromium
        chromium.close()


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("root")) as running:
        yield running


@pytest.fixture
def page(browser, server):
    with watched_page(browser, server.origin) as opened:
        yield opened


@pytest.fixture(scope="module")
def notebook(browser, server):
    """One notebook and kernel for a module's tests, since starting them takes seconds."""
    with ExitStack() as stack:
        page = stack.enter_context(watched_page(browser, server.origin))
        opened = Notebook(page, server, f"notebook{next(_numbers)}")
        stack.callback(opened.shut_down)
        opened.run("import onnxdbg")
        yield opened


@pytest.fixture
def debug(notebook, server):
    """Shows a model with the magic, and binds its session to `session`."""

    def show(model, inputs=None, options="", cell=0):
        name = f"model{next(_numbers)}"
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, server.root / f"{name}.onnx")
            model = f"{name}.onnx"
        if isinstance(inputs, dict):
            np.savez(server.root / f"{name}.npz", **inputs)
            inputs = f"{name}.npz"
        paths = " ".join(f'"{path}"' for path in (model, inputs) if path)
        return notebook.debug(f"%onnx_debug {paths} -o session {options}", cell)

    return show


@pytest.fixture
def saved_report(browser, tmp_path):
    with watched_page(browser, "file:", offline=True) as page:

        def show(report):
            report.to_html(tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            return Workbench(page.locator(".onnxdbg")).drawn()

        yield show
