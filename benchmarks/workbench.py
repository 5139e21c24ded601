"""How soon the workbench responds on Piper, in a real JupyterLab.

    python -m benchmarks.workbench [--repeats 5]

Each time is taken inside the page, from the click to the frame after the one that shows its result.
Clicks are a quarter of a second apart, as a quick person's are.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from playwright.sync_api import expect, sync_playwright

from tests import real_models
from tests.workbench.jupyter import Notebook, Workbench, chromium_path, serving, watched_page

STEPS = 20
FIRST_STEP = "/enc_p/encoder/attn_layers.1/conv_q/Conv"
_UNTIL_PAINTED = """async () => {{
    const all = (selector) => [...document.querySelectorAll(selector)];
    const frame = () => new Promise(requestAnimationFrame);
    const status = () => all(".onnxdbg [role=status]")[0].textContent;
    const current = () => all(".onnxdbg .node.current")[0]?.dataset.node;
    await new Promise((resolve) => setTimeout(resolve, 250));
    const before = current();
    const start = performance.now();
    {action};
    do await frame(); while (!({condition}));
    await frame();
    return performance.now() - start;
}}"""


def measure(notebook: Notebook, cell: str, times: dict[str, list[float]], first: str) -> None:
    def timed(name: str, action: str, condition: str) -> None:
        script = _UNTIL_PAINTED.format(action=action, condition=condition)
        times[name].append(notebook.page.evaluate(script))

    def click(button: str) -> str:
        return f"all('.onnxdbg [aria-label={button}]')[0].click()"

    notebook.command("notebook:clear-all-cell-outputs")
    bench = Workbench(notebook.write(cell).locator(".onnxdbg"))
    run = "window.jupyterapp.commands.execute('notebook:run-cell')"
    timed(first, run, "all('.onnxdbg [data-node]').length")

    unfold = "all('[data-group=dec]')[0].dispatchEvent(new MouseEvent('click'))"
    timed("unfold a group", unfold, "all('[data-open-group=dec]').length")

    notebook.evaluate(f"session.goto({FIRST_STEP!r})")
    expect(bench.node(FIRST_STEP)).to_be_in_viewport()
    for _ in range(STEPS):
        timed("step", click("Step"), "current() && current() !== before")

    bench.press("Continue")
    expect(bench.status).to_contain_text("Running")
    timed("pause", click("Pause"), "!status().includes('Running')")
    expect(bench.status).to_contain_text("Paused before")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    model, inputs = real_models.piper()
    cell = f'import onnxdbg\n%onnx_debug "{model}" inputs.npz -o session'
    times: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        root = Path(folder)
        np.savez(root / "inputs.npz", **inputs)
        browser = playwright.chromium.launch(executable_path=chromium_path())
        with serving(root / "home", root) as server:
            for repeat in range(repeats):
                with watched_page(browser, server.origin) as page:
                    notebook = Notebook(page, server, f"piper{repeat}")
                    measure(notebook, cell, times, "first picture, new kernel and page")
                    measure(notebook, cell, times, "first picture, cell run again")
                    notebook.shut_down()
    for name, samples in times.items():
        median, worst = statistics.median(samples), max(samples)
        print(f"{name:36} median {median:6.0f} ms   worst {worst:6.0f} ms   of {len(samples)}")


if __name__ == "__main__":
    main()
