"""A real Jupyter server on loopback, and a page in Chromium that drives it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import Browser, Locator, Page, expect

CHECKOUT = Path(__file__).parents[2]
PATIENCE_MS = 90_000
SERVER_OPTIONS = (
    "--no-browser",
    "--allow-root",
    "--ServerApp.port_retries=200",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--JupyterNotebookApp.expose_app_in_browser=True",
)
_NOTEBOOK = "window.jupyterapp.shell.currentWidget"

expect.set_options(timeout=PATIENCE_MS)


def chromium_path() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until_listening(process: subprocess.Popen, origin: str) -> None:
    """Jupyter and marimo both print their address before they listen on it."""
    address = urlsplit(origin)
    while process.poll() is None:
        with suppress(ConnectionError), socket.create_connection((address.hostname, address.port)):
            return
        time.sleep(0.01)
    raise RuntimeError(f"The server for {origin} has ended with status {process.returncode}.")


@dataclass(frozen=True)
class Server:
    origin: str
    token: str
    root: Path
    # The page that the server would have opened in a browser.
    first_page: str

    def url(self, path: str) -> str:
        return f"{self.origin}/{path}{'&' if '?' in path else '?'}token={self.token}"


@contextmanager
def serving(home: Path, root: Path, command: Sequence[str] = ("jupyterlab",)) -> Iterator[Server]:
    """Runs `python -m COMMAND` in `root`, with all of Jupyter's own files under `home`."""
    # An editable install holds a copy of the extension that may be older than the checkout's.
    shutil.copytree(CHECKOUT / "extension/labextension", home / "data/labextensions/onnxdbg")
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    folders = {
        "JUPYTER_PATH": "data",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "IPYTHONDIR": "ipython",
    }
    process = subprocess.Popen(
        # Two servers that start together would both find Jupyter's default port free.
        [sys.executable, "-m", *command, f"--port={free_port()}", *SERVER_OPTIONS],
        cwd=root,
        env=os.environ | {name: str(home / folder) for name, folder in folders.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        log = []
        for line in process.stdout:
            log.append(line)
            if "Use Control-C to stop" in line:
                break
        else:
            raise RuntimeError(f"Jupyter did not start:\n{''.join(log)}")
        Thread(target=process.stdout.read, daemon=True).start()
        first_page = next(word for word in "".join(log).split()[::-1] if "token=" in word)
        address = urlsplit(first_page)
        wait_until_listening(process, first_page)
        yield Server(f"http://{address.netloc}", address.query.split("=")[-1], root, first_page)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def watched_page(browser: Browser, origin: str, **options: object) -> Iterator[Page]:
    """Fails on a request to any other origin, which it blocks, and on an error in the workbench."""
    context = browser.new_context(**{"viewport": {"width": 1400, "height": 1000}, **options})
    context.set_default_timeout(PATIENCE_MS)
    problems = []

    def refuse(route):
        problems.append(f"a request to {route.request.url}")
        route.abort()

    context.route(re.compile(f"^(?!{re.escape(origin)}|blob:|data:)"), refuse)
    page = context.new_page()
    page.on("pageerror", lambda e: "blob:" in (e.stack or "") and problems.append(e.stack))
    try:
        yield page
    finally:
        context.close()
    assert problems == []


class Notebook:
    """A new notebook with a running kernel. `app` is "lab/tree", or "notebooks" for Notebook 7."""

    def __init__(self, page: Page, server: Server, name: str, app: str = "lab/tree") -> None:
        self.page = page
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        cells = [nbformat.v4.new_code_cell()]
        self.path = server.root / f"{name}.ipynb"
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), self.path
        )
        page.goto(server.url(f"{app}/{self.path.name}?reset"))
        self.wait_for_kernel()

    def wait_for_kernel(self) -> None:
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === 'idle'")
        self.page.evaluate("window.jupyterapp.restored.then(() => null)")

    def command(self, name: str, **arguments: object) -> None:
        call = f"window.jupyterapp.commands.execute({name!r}, {json.dumps(arguments)})"
        self.page.evaluate(f"{call}.then(() => null)")

    def write(self, code: str, cell: int = 0) -> Locator:
        """Makes `code` the active cell, and returns that cell's output."""
        self.page.evaluate(
            f"""([source, index]) => {{
                const {{ content }} = {_NOTEBOOK};
                const shared = content.model.sharedModel;
                while (shared.cells.length <= index) shared.addCell({{ cell_type: "code" }});
                shared.cells[index].setSource(source);
                content.activeCellIndex = index;
            }}""",
            [code, cell],
        )
        return self.page.locator(f'.jp-Cell[data-windowed-list-index="{cell}"] .jp-OutputArea')

    def run(self, code: str, cell: int = 0) -> Locator:
        output = self.write(code, cell)
        self.command("notebook:run-cell")
        return output

    def start(self, code: str, cell: int = 0) -> Locator:
        """As `run`, but it does not wait for the cell to end."""
        output = self.write(code, cell)
        self.page.evaluate("void window.jupyterapp.commands.execute('notebook:run-cell')")
        return output

    def debug(self, code: str, cell: int = 0) -> "Workbench":
        """Runs a cell that shows a session, and waits for the picture."""
        return Workbench(self.run(code, cell).locator(".onnxdbg")).drawn()

    def evaluate(self, expression: str) -> str:
        """The repr of an expression in the kernel, or the error that it raises."""
        return self.page.evaluate(
            f"""async (expression) => {{
                const {{ kernel }} = {_NOTEBOOK}.sessionContext.session;
                const request = {{ code: "", silent: true, user_expressions: {{ expression }} }};
                const {{ content }} = await kernel.requestExecute(request).done;
                const result = content.user_expressions.expression;
                return result.data?.["text/plain"] ?? `${{result.ename}}: ${{result.evalue}}`;
            }}""",
            expression,
        )

    def use_subshells(self, wanted: bool) -> None:
        """Without them, as in older kernels, a widget's messages wait while a cell runs."""
        mode = "perCommTarget" if wanted else "disabled"
        self.page.evaluate(
            f"{_NOTEBOOK}.sessionContext.session.kernel.commsOverSubshells = {mode!r}"
        )

    def cell_count(self) -> int:
        return self.page.evaluate(f"{_NOTEBOOK}.content.widgets.length")

    def shut_down(self) -> None:
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")

    def restart_kernel(self) -> None:
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.restartKernel()")
        self.wait_for_kernel()


class Workbench:
    """The debugger's UI, by the handles that a person or a screen reader has.

    Each action first waits for the workbench to settle. Until then a reply may move a control from
    under the pointer, disable it, or change what it acts on.
    """

    def __init__(self, root: Locator) -> None:
        self.root = root
        self.status = root.get_by_role("status")
        self.panel = root.get_by_role("tabpanel")
        self.findings = root.get_by_label("Findings")
        self.alert = root.get_by_role("alert")

    def drawn(self) -> "Workbench":
        expect(self.root.locator("[data-node], [data-group]").first).to_be_attached()
        return self.settled()

    def settled(self) -> "Workbench":
        """Waits until no reply and no layout is on its way."""
        root = self.root.element_handle()
        self.root.page.wait_for_function("root => root.dataset.settled === 'true'", arg=root)
        return self

    def button(self, name: str) -> Locator:
        return self.root.get_by_role("button", name=name, exact=True)

    def press(self, *names: str) -> None:
        for name in names:
            if name != "Pause":
                self.settled()
            self.button(name).first.click()

    def control(self, label: str) -> Locator:
        return self.root.get_by_label(label, exact=True)

    def choose(self, label: str, option: str) -> None:
        self.settled().control(label).select_option(label=option)

    def open(self, tab: str) -> Locator:
        self.settled().root.get_by_role("tab", name=tab).click()
        return self.panel

    def node(self, name: str) -> Locator:
        return self.root.locator(f"[data-node={json.dumps(name, ensure_ascii=False)}]")

    def group(self, path: str) -> Locator:
        return self.root.locator(f"[data-group={json.dumps(path)}]")

    def screenshot(self, name: str) -> None:
        """Leaves a picture in the checkout's screenshots/, for a person to look at."""
        self.root.screenshot(path=CHECKOUT / "screenshots" / f"{name}.png")

    def find(self, text: str) -> None:
        self.settled().control("Find node").fill(text)
        self.control("Find node").press("Enter")
        self.settled()
