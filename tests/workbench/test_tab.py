"""A model file in a JupyterLab tab of its own."""

import re
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import onnx
import psutil
import pytest
from playwright.sync_api import expect

from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.support import parse
from tests.workbench.jupyter import Workbench, serving, watched_page
from tests.workbench.models import chain

KERNELS = """async (name) => {
    const { sessions } = window.jupyterapp.serviceManager;
    await sessions.refreshRunning();
    return [...sessions.running()].filter((session) => session.name === name).length;
}"""


@pytest.fixture
def lab(page, server, request):
    """JupyterLab on an empty folder. Its tabs' kernels end with the test."""
    folder = server.root / request.node.name[:40]
    folder.mkdir()
    page.goto(server.url(f"lab/tree/{folder.name}?reset"))
    expect(page.get_by_role("tab", name="Launcher")).to_be_visible()
    page.evaluate("jupyterapp.restored.then(() => 0)")
    yield folder
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")


def save(path, operator, dimension="n"):
    text = f"m (float[{dimension}, 3] x) => (y) {{ [{operator.lower()}] y = {operator}(x) }}"
    onnx.save(parse(text), path)


def open_tab(page, path):
    command = "path => jupyterapp.commands.execute('docmanager:open', { path }).then(() => 0)"
    page.evaluate(command, f"{path.parent.name}/{path.name}")
    expect(page.locator(".lm-TabBar-tab.lm-mod-current", has_text=path.name)).to_be_visible()
    return Workbench(page.locator(".onnxdbg:visible")).drawn()


def test_a_tab_follows_a_rename_and_the_old_name_opens_the_new_file(page, lab):
    save(lab / "first.onnx", "Neg")
    bench = open_tab(page, lab / "first.onnx")
    rename = "([a, b]) => jupyterapp.serviceManager.contents.rename(a, b).then(() => 0)"
    page.evaluate(rename, [f"{lab.name}/first.onnx", f"{lab.name}/kept.onnx"])
    bench.press("Compare")
    expect(bench.findings).to_contain_text("No finding")
    bench.press("Step")
    expect(bench.status).to_contain_text("At the end")
    bench.press("Restart")
    expect(bench.status).to_contain_text("At the start, before neg")
    expect(bench.alert).to_have_count(0)

    save(lab / "first.onnx", "Exp")
    expect(open_tab(page, lab / "first.onnx").status).to_contain_text("before exp")


def test_a_new_export_is_noticed_and_may_have_other_dimensions(page, lab):
    save(lab / "net.onnx", "Neg")
    bench = open_tab(page, lab / "net.onnx")
    bench.control("n").fill("4")
    bench.control("n").press("Enter")
    expect(bench.panel).to_contain_text("float32[4, 3]")

    save(lab / "net.onnx", "Exp", dimension="batch")
    expect(bench.alert).to_contain_text("net.onnx has changed since it was read")
    bench.screenshot("tab")
    bench.press("Restart")
    expect(bench.status).to_contain_text("before exp")
    expect(bench.control("batch")).to_have_value("1")
    expect(bench.alert).to_have_count(0)


def test_a_reload_restores_every_tab_and_a_second_view_shares_the_kernel(page, lab):
    def saves_the_layout(response):
        request = response.request
        layout = (
            request.post_data if request.method == "PUT" and "/workspaces/" in request.url else ""
        )
        return layout.count("two.onnx") > 2

    save(lab / "one.onnx", "Neg")
    save(lab / "two.onnx", "Exp")
    open_tab(page, lab / "one.onnx").press("Step")
    with page.expect_response(saves_the_layout):
        second = open_tab(page, lab / "two.onnx")
        second.press("Step")
    expect(second.status).to_contain_text("At the end")
    page.reload()
    expect(page.locator(".onnxdbg [role=status]")).to_have_text(["At the end of the model"] * 2)

    first = open_tab(page, lab / "one.onnx")
    page.get_by_role("tab", name="one.onnx").click(button="right")
    page.get_by_role("menuitem", name="New View").click()
    expect(page.locator(".onnxdbg")).to_have_count(3)
    page.get_by_role("tab", name="one.onnx").last.locator(".lm-TabBar-tabCloseIcon").click()
    expect(page.locator(".onnxdbg")).to_have_count(2)
    page.get_by_role("tab", name="one.onnx").click()
    first.press("Back")
    expect(first.status).to_contain_text("before neg")
    assert page.evaluate(KERNELS, "one.onnx") == 1


def test_a_double_click_opens_a_model_in_a_tab_with_a_kernel_of_its_own(page, server):
    folder = server.root / "models"
    folder.mkdir()
    onnx.save(parse("m (float[n, 3] x) => (y) { [flip] y = Neg(x) }"), folder / "a model.onnx")
    np.savez(folder / "good.npz", x=np.ones((7, 3), np.float32))
    np.savez(folder / "wrong.npz", z=np.ones(1))
    downloads = []
    page.on(
        "request",
        lambda r: re.search(r"onnx\?.*content=1|/files/", r.url) and downloads.append(r.url),
    )

    page.goto(server.url("lab/tree/models?reset"))
    page.get_by_role("region", name="File Browser Section").get_by_text("a model.onnx").dblclick()
    bench = Workbench(page.locator(".onnxdbg")).drawn()
    expect(bench.status).to_contain_text("At the start, before flip")

    bench.control("n").fill("5")
    bench.press("Restart")
    expect(bench.panel).to_contain_text("float32[5, 3]")
    bench.press("Toggle breakpoint")
    bench.choose("Inputs", "wrong.npz")
    expect(bench.alert).to_contain_text('The model has no input "z"')
    expect(bench.control("Inputs").locator(":checked")).to_have_text("generated")
    bench.choose("Inputs", "good.npz")
    expect(bench.panel).to_contain_text("float32[7, 3]")
    expect(bench.node("flip").locator(".dot.set")).to_be_visible()
    onnx.save(parse("m (float[n, 3] x) => (y) { [grow] y = Exp(x) }"), folder / "a model.onnx")
    bench.press("Restart")
    expect(bench.node("grow")).to_be_visible()
    bench.press("Step")
    expect(bench.status).to_contain_text("At the end")

    page.goto(server.url("lab/tree/models/a model.onnx"))
    expect(bench.status).to_contain_text("At the end")
    assert page.evaluate(KERNELS, "a model.onnx") == 1
    with page.expect_response(lambda r: r.request.method == "DELETE" and "/sessions/" in r.url):
        page.get_by_role("tab", name="a model.onnx").locator(".lm-TabBar-tabCloseIcon").click()
    assert page.evaluate(KERNELS, "a model.onnx") == 0
    assert downloads == []
    assert sorted(file.name for file in folder.rglob("*")) == [
        "a model.onnx",
        "good.npz",
        "wrong.npz",
    ]


def test_onnxdbg_lab_goes_straight_to_the_tab_and_says_why_a_model_is_unreadable(browser, tmp_path):
    model = tmp_path / "broken.onnx"
    model.write_text("version https://git-lfs.github.com/spec/v1")
    with (
        serving(tmp_path / "home", tmp_path, ("onnxdbg", "lab", model.name)) as server,
        watched_page(browser, server.origin) as page,
    ):
        page.goto(server.first_page)
        bench = Workbench(page.locator(".onnxdbg"))
        expect(bench.alert).to_contain_text("Git LFS pointer")
        onnx.save(chain(), model)
        bench.press("Restart")
        expect(bench.drawn().status).to_contain_text("double")


def test_onnxdbg_lab_listens_on_loopback_only_and_asks_for_its_token(tmp_path):
    (tmp_path / "m.onnx").touch()
    SHARED_WORKERS.end_idle()  # or one might end while the children are listed
    with serving(tmp_path / "home", tmp_path, ("onnxdbg", "lab", "m.onnx")) as server:
        (process,) = (p for p in psutil.Process().children() if "m.onnx" in p.cmdline())
        sockets = process.net_connections()
        listening = {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
        statuses = []
        for query in ("", f"?token={server.token}"):
            with closing(HTTPConnection(server.origin.removeprefix("http://"))) as connection:
                connection.request("GET", f"/api/contents{query}")
                statuses.append(connection.getresponse().status)

    assert (listening, statuses) == ({"127.0.0.1"}, [403, 200])
