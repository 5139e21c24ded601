"""A session has one owner at a time, and the workbench shows its work whoever that is."""

import re

import pytest
from playwright.sync_api import expect

from tests.workbench.models import CHAIN_INPUTS, chain, endless_loop

RUNNING = re.compile(r"Running.*Loop\[\d+\].*steps")


@pytest.mark.parametrize("subshells", [False, True])
def test_a_run_from_a_cell_is_shown_and_can_be_paused(subshells, debug, notebook):
    notebook.use_subshells(subshells)
    bench = debug(endless_loop())
    output = notebook.start("session.resume()", cell=1)
    expect(bench.status).to_contain_text(RUNNING)
    bench.screenshot("running")

    bench.press("Pause")
    expect(bench.status).to_contain_text("Paused before")
    expect(output).to_contain_text("Paused before")
    done = int(notebook.evaluate("len(session.trace)"))
    expect(bench.root.locator(".timeline .readout")).to_contain_text(f"of at least {done + 1:,}")


def test_jupyter_s_interrupt_pauses_the_workbench_s_run(debug, notebook):
    bench = debug(endless_loop())
    for _ in range(2):
        bench.press("Continue")
        expect(bench.status).to_contain_text(RUNNING)
        notebook.command("notebook:interrupt-kernel")
        expect(bench.status).to_contain_text("Paused before")


def test_a_command_from_a_cell_pauses_the_workbench_s_run(debug, notebook):
    bench = debug(endless_loop())
    bench.press("Continue")
    expect(bench.status).to_contain_text(RUNNING)

    assert notebook.evaluate("session.step().reason") == "'step'"
    expect(bench.status).to_contain_text("Paused before")


def test_a_closed_session_says_so_and_offers_no_command(debug, notebook):
    bench = debug(chain(), CHAIN_INPUTS, "-b negate")
    notebook.evaluate("session.close()")

    expect(bench.status).to_contain_text("The session is closed")
    expect(bench.button("Step")).to_be_disabled()
    expect(bench.button("Toggle breakpoint")).to_have_count(0)
    expect(bench.panel).to_contain_text("float32[2, 3]")
    expect(bench.open("Breakpoints")).to_contain_text("A closed session")
    expect(bench.button("Add")).to_have_count(0)
