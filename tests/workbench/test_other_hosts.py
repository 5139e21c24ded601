"""The workbench outside JupyterLab in Chromium: in Firefox, in marimo, and as Colab treats it."""

import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import onnxdbg
from tests.support import case, unavailable
from tests.workbench.jupyter import (
    CHECKOUT,
    PATIENCE_MS,
    Notebook,
    Workbench,
    free_port,
    wait_until_listening,
    watched_page,
)
from tests.workbench.models import DEMO

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Colab's two ways with widgets: its metadata, and that only the handler of a message can send one.
COLAB_STAND_IN = """
import sys, threading, types
from ipykernel.comm.comm import BaseComm

output = types.SimpleNamespace(
    enable_custom_widget_manager=lambda: None,
    _widgets=types.SimpleNamespace(_installed_url="manager.js"),
)
sys.modules["google.colab"] = types.SimpleNamespace(output=output)
sys.modules["google.colab.output"] = output
publish = BaseComm.publish_msg

def from_the_main_thread_only(*arguments, **options):
    if threading.current_thread() is threading.main_thread():
        publish(*arguments, **options)

BaseComm.publish_msg = from_the_main_thread_only
"""
MARIMO_NOTEBOOK = """
import marimo

app = marimo.App(width="full")

@app.cell
def _():
    import onnxdbg
    from onnxdbg._ui.demo import demo
    onnxdbg.debug(*demo())
    return
"""


def step_compare_and_look(bench):
    bench.drawn().press("Step")
    expect(bench.status).to_contain_text("Paused before /stem/Relu")
    bench.press("Compare", "Show tensors")
    expect(bench.control("Heatmap of onnxruntime")).to_be_visible()


def test_the_widget_works_where_threads_cannot_send_as_in_colab(page, server):
    notebook = Notebook(page, server, "colab")
    notebook.use_subshells(False)
    expect(notebook.run(COLAB_STAND_IN)).to_have_text("")
    bench = notebook.debug(DEMO, cell=1)
    step_compare_and_look(bench)

    notebook.run("session.resume()", cell=2)
    expect(bench.status).to_contain_text("At the end")
    notebook.command("docmanager:save")
    metadata = nbformat.read(notebook.path, 4).cells[1].outputs[-1].metadata
    assert metadata[WIDGET_VIEW]["colab"] == {"custom_widget_manager": {"url": "manager.js"}}
    notebook.shut_down()


def test_the_widget_works_in_marimo_with_its_styles(browser, tmp_path):
    (tmp_path / "debugging.py").write_text(MARIMO_NOTEBOOK)
    command = [
        sys.executable,
        "-m",
        "marimo",
        "run",
        "debugging.py",
        "--headless",
        f"--port={free_port()}",
    ]
    folders = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"), str(tmp_path))
    environment = os.environ | folders | {"MARIMO_SKIP_UPDATE_CHECK": "1", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as marimo:
        try:
            origin = next(
                found[0] for line in marimo.stdout if (found := re.search(r"http://\S+:\d+", line))
            )
            wait_until_listening(marimo, origin)
            with watched_page(browser, origin) as page:
                page.goto(origin)
                bench = Workbench(page.locator(".onnxdbg"))
                step_compare_and_look(bench)
                expect(bench.root).to_have_css("display", "flex")
                bench.root.press("b")
                expect(bench.status).to_contain_text("At the start")
                bench.screenshot("marimo")
        finally:
            marimo.terminate()


class Firefox:
    """Playwright drives only its own build of Firefox, so this goes through Selenium."""

    def __init__(self, driver):
        self.driver = driver

    def find(self, path):
        def shown(driver):
            return next((e for e in driver.find_elements(By.XPATH, path) if e.is_displayed()), None)

        patience = {"ignored_exceptions": [StaleElementReferenceException]}
        return WebDriverWait(self.driver, PATIENCE_MS / 1000, **patience).until(shown, path)

    def press(self, name):
        button = f"button[normalize-space()='{name}' and not(@aria-disabled='true')]"
        self.find(f"//*[@data-settled='true']//{button}").click()

    def sees(self, text):
        return self.find(f"//*[contains(@class, 'onnxdbg') and contains(., '{text}')]")

    def screenshot(self, name):
        (CHECKOUT / "screenshots").mkdir(exist_ok=True)
        self.driver.save_screenshot(CHECKOUT / "screenshots" / f"{name}.png")


@pytest.fixture
def firefox():
    program, gecko = (
        shutil.which("firefox") or shutil.which("firefox-esr"),
        shutil.which("geckodriver"),
    )
    if not (program and gecko):
        unavailable("No Firefox: put it and geckodriver on PATH.")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    # Without names it reaches no host but the test's own server.
    options.set_preference("network.dns.disabled", True)
    # JupyterLab's question about unsaved changes would keep it from closing.
    options.set_preference("dom.disable_beforeunload", True)
    # Given the driver's path, Selenium neither looks for one online nor sends statistics.
    with webdriver.Firefox(options, webdriver.FirefoxService(gecko)) as driver:
        driver.set_window_size(1400, 1100)
        yield Firefox(driver)


def test_the_widget_and_a_saved_report_work_in_firefox(firefox, server, tmp_path):
    kernel = {"name": "python3", "display_name": "Python 3"}
    cells = [nbformat.v4.new_code_cell(DEMO)]
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(notebook, server.root / "firefox.ipynb")
    firefox.driver.get(server.url("lab/tree/firefox.ipynb?reset"))
    firefox.find("//*[contains(text(), '| Idle')]")
    firefox.find("//*[@data-command='notebook:run-cell-and-select-next']").click()
    firefox.find("//*[@data-node='/stem/Conv']")
    firefox.press("Step")
    firefox.sees("Paused before /stem/Relu")
    for button in ("Compare", "Show tensors", "Worst element"):
        firefox.press(button)
    assert firefox.find("//canvas[@aria-label='Heatmap of onnxruntime']").rect["height"] > 90
    firefox.screenshot("firefox")

    onnxdbg.diagnose(*case("nan_in_loop_branch_function")).to_html(tmp_path / "report.html")
    firefox.driver.get((tmp_path / "report.html").as_uri())
    firefox.find("//*[@data-node='n9']")
    firefox.press("Show tensors")
    assert (
        firefox.find("//table[@aria-label='Elements']//td[contains(@class, 'picked')]").text
        == "nan"
    )
