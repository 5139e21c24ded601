"""Batches, shared memory and a second worker only save time. No result may depend on them."""

import contextlib
import os
import subprocess
import sys
from unittest.mock import Mock, patch

import numpy as np
import onnx
import pandas
import psutil
import pytest
from onnx.reference.op_run import OpRun

import onnxdbg
from onnxdbg._analysis import comparing_models
from onnxdbg._runtimes import head_start, lookahead
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.worker import pool, process
from onnxdbg._runtimes.worker.pool import SHARED_WORKERS
from tests.support import case, names, normal, parse
from tests.two_models import converting
from tests.two_models.models import convnet

LAYERS = "".join(
    f"""a{n} = MatMul(v{n}, w)  b{n} = Tanh(a{n})  t{n} = Transpose(b{n})  s{n} = Shape(t{n})
        r{n} = Reshape(t{n}, s{n})  v{n + 1} = Add(r{n}, {f"b{n - 5}" if n > 4 else "v0"}) """
    for n in range(12)
)
SKIPS = parse(f"m (float[96,96] v0, float[96,96] w) => (float[96,96] v12) {{ {LAYERS} }}")
INPUTS = [normal(96, 96), normal(96, 96, seed=1) / 10]


@pytest.fixture
def single_calls(monkeypatch):
    calls, run_node = [], NativeRunner.run_node

    def counted(self, op, values):
        calls.append(op.op_type)
        return run_node(self, op, values)

    monkeypatch.setattr(NativeRunner, "run_node", counted)
    return calls


@pytest.fixture(scope="module")
def one_by_one():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookahead.Lookahead, "add", lambda *_: None)
        table = onnxdbg.compare(SKIPS, INPUTS).to_pandas()
    assert (table.accumulated_error > table.error).any()
    return table


@pytest.mark.parametrize("held", [1, 200_000, 1 << 30])
@pytest.mark.parametrize("shared_memory", [True, False])
def test_batches_give_the_figures_of_single_calls(
    one_by_one, held, shared_memory, monkeypatch, single_calls
):
    monkeypatch.setattr(lookahead, "_BATCH_BYTES", 100_000)
    monkeypatch.setattr(lookahead, "_HELD_BYTES", held)
    if not shared_memory:
        monkeypatch.setattr(process, "_shared_memory", lambda: contextlib.nullcontext([]))

    SHARED_WORKERS.end_idle()
    report = onnxdbg.compare(SKIPS, INPUTS)

    assert single_calls == []
    pandas.testing.assert_frame_equal(report.to_pandas(), one_by_one, check_exact=True)


def test_a_crash_in_a_batch_names_its_node_and_the_rest_is_checked():
    report = onnxdbg.compare(*case("division_kills_runtime"))

    assert [names(finding) for finding in report.findings] == [["n1"]]
    assert report.to_dict()["counts"] == {"agree": 2, "differ": 1, "unchecked": 0}


def test_like_nodes_that_share_a_kernel_keep_their_own_names_in_errors():
    model = parse("""m (float[2] x, int64[2] n) => (float[2] y) {
        a = Add(x, x)  b = Add(a, x)  y = Add(b, n) }""")
    assert '"b" is float32 and "n" is int64' in str(onnxdbg.record(model).error)


def test_like_nodes_are_each_held_against_the_one_answer():
    class Neg(OpRun):
        def _run(self, x):
            return (x if self.onnx_node.name == "second" else -x,)

    model = parse("m (float x) => (float a, float b) { a = Neg(x)  [second] b = Neg(x) }")
    report = onnxdbg.compare(model, [2], runtime=onnxdbg.runtime("reference", new_ops=[Neg]))
    assert [names(finding) for finding in report.findings] == [["second"]]


def test_chains_give_the_effects_of_single_calls(monkeypatch):
    model, inputs = convnet()
    bad = converting.scaled(converting.static(model, inputs), "r1_scale", 1 / 16)
    answers, run_chains = [], NativeRunner.run_chains
    monkeypatch.setattr(
        NativeRunner, "run_chains", lambda *a: answers.append(run_chains(*a)) or answers[-1]
    )
    chained = onnxdbg.compare_models(model, bad, inputs).to_dict()
    monkeypatch.setattr(NativeRunner, "run_chains", lambda *_: None)

    assert any(answers)
    assert onnxdbg.compare_models(model, bad, inputs).to_dict() == chained


def test_a_repair_that_was_interrupted_can_be_run_again(monkeypatch):
    model, inputs = convnet()
    bad = converting.scaled(converting.static(model, inputs), "r1_scale", 1 / 16)
    report = onnxdbg.compare_models(model, bad, inputs)
    with monkeypatch.context() as patch:
        patch.setattr(comparing_models, "align", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            _ = report.repair().report

    assert report.repair().report.to_dict()["counts"]["agree"]


def children():
    return set(psutil.Process().children())


def test_a_worker_serves_the_next_call_and_ends_when_it_has_been_idle(monkeypatch):
    SHARED_WORKERS.end_idle()
    others = children()
    onnxdbg.compare(SKIPS, INPUTS)
    workers = children() - others
    onnxdbg.compare(*case("integer_div_mul_fusion"))
    assert workers
    assert children() - others == workers

    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    onnxdbg.compare(SKIPS, INPUTS)
    assert psutil.wait_procs(workers, timeout=30)[1] == []


def test_a_kept_worker_reads_weights_that_were_written_again(tmp_path):
    for factor in (1, 2):
        model = parse("m (float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64) * factor, "w"))
        (tmp_path / "w").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w")
        report = onnxdbg.compare(tmp_path / "m.onnx", [normal(2, 64)])
        assert (report.ok, report.notes) == (True, [])


def test_a_worker_that_is_killed_from_outside_blames_nobody():
    stages = {}
    onnxdbg.diagnose(SKIPS, INPUTS, progress=lambda stage, *_: stages.setdefault(stage))
    SHARED_WORKERS.end_idle()
    others = children()
    for victim in stages:
        waiting = [victim]

        def kill_once(stage, *_, waiting=waiting):
            if stage in waiting:
                waiting.clear()
                for worker in children() - others:
                    worker.kill()

        assert not onnxdbg.diagnose(SKIPS, INPUTS, progress=kill_once).findings, victim


def test_accumulated_error_is_computed_when_it_is_read(single_calls):
    report = onnxdbg.compare(SKIPS, INPUTS)
    assert (report.to_dict()["ok"], "No finding" in str(report), single_calls) == (True, True, [])

    assert report.to_pandas().accumulated_error.iloc[-1] > 0
    assert single_calls


@pytest.fixture
def early(monkeypatch):
    """Gives even the smallest model a head start."""
    monkeypatch.setattr(head_start, "_MANY_NODES", 0)


@pytest.mark.parametrize(
    "name", ["integer_div_mul_fusion", "buffer_reuse_shared_dim", "division_kills_runtime"]
)
def test_a_head_start_changes_no_report(name, request):
    usual = onnxdbg.compare(*case(name)).to_dict()
    request.getfixturevalue("early")

    assert onnxdbg.compare(*case(name)).to_dict() == usual
    assert not usual["ok"]


def test_a_head_start_that_outgrows_its_budget_is_given_up_and_run_later(early, monkeypatch):
    monkeypatch.setattr(head_start, "_WORKER_BYTES", 0)
    runners, run_untouched = [], NativeRunner.run_model

    def counted(self, feeds, **options):
        runners.extend([] if options else [self])
        if runners == [self]:
            # So small a model could finish before its memory is first looked at.
            assert self.label
            psutil.Process(self.idle_worker()._process.pid).suspend()
        return run_untouched(self, feeds, **options)

    monkeypatch.setattr(NativeRunner, "run_model", counted)
    SHARED_WORKERS.end_idle()
    report = onnxdbg.compare(*case("integer_div_mul_fusion"), memory_limit="1MB")

    assert len(set(runners)) == 2
    assert [finding.kind for finding in report.findings] == ["optimizer"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other allocators")
def test_a_worker_does_not_grow_with_the_values_that_pass_through_it():
    """Each small weight shares a batch with large values, and its session stays open."""
    layers = " ".join(f"v{n + 1} = Conv<pads = [1, 1]>(v{n}, w{n})" for n in range(80))
    model = parse(f"m (float[1,32,40000] v0) => (float[1,32,40000] v80) {{ {layers} }}")
    weights = {f"w{n}": normal(32, 32, 3, seed=n) / 10 for n in range(80)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in weights.items())
    SHARED_WORKERS.end_idle()
    sizes, send = [], lookahead.Lookahead._send

    def measured(self):
        sizes.append(self._worker.memory)
        send(self)

    with patch.object(lookahead.Lookahead, "_send", measured):
        assert onnxdbg.compare(model, [normal(1, 32, 40000)]).ok

    assert max(sizes) < 150e6  # of the 400 MB that it is sent


def random_model(element, rest):
    return parse(f"""m ({element}[3] a, {element}[3] b) => ({element}[3] y, float[3] noise)
        <{element} one = {{1}}> {{ noise = RandomNormal<shape = [3]>()  {rest} }}""")


def test_a_random_models_regions_are_checked(early):
    nodes = "[div] q = Div(one, a)  [mul] p = Mul(q, b)  kept = Abs(p)  y = Neg(kept)"
    inputs = [[2, 3, 4], [10, 20, 30]]

    healthy = onnxdbg.compare(random_model("float", nodes), inputs)
    assert healthy.ok
    assert "Every rewritten region agrees" in healthy.notes[-1]
    (finding,) = onnxdbg.compare(random_model("int64", nodes), inputs).findings
    assert (finding.optimizer, names(finding)) == ("DivMulFusion", ["div", "mul"])


def test_a_killed_debugger_leaves_no_optimised_model_behind(tmp_path):
    onnx.save(random_model("float", "y = Add(a, b)"), tmp_path / "m.onnx")
    (tmp_path / "temporary").mkdir()
    script = """if True:
        import onnxdbg, onnx, time
        onnx.load = lambda *_, **__: (print(flush=True), time.sleep(60))
        onnxdbg.compare("m.onnx")"""
    env = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        assert any(tmp_path.glob("temporary/*/optimised.onnx"))
        parent.kill()
    psutil.wait_procs(workers, timeout=5)

    assert not any(tmp_path.glob("temporary/onnxdbg*"))


def test_views_of_external_weights_reach_the_worker(tmp_path):
    model = parse("""m (float[2,80] x) => (float[2,35] y)
        <int64[1] last = {-1}, int64[1] first = {0}, int64[1] back = {-2}> {
        t = Transpose(w)  s = Slice(t, last, first, last, back)  y = MatMul(x, s) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(70, 80), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    x = normal(2, 80)

    assert onnxdbg.compare(tmp_path / "m.onnx", [x]).to_dict()["counts"]["agree"] == 3
    y = onnxdbg.record(tmp_path / "m.onnx", [x], runtime="onnxruntime").outputs["y"]
    np.testing.assert_allclose(y, x @ normal(70, 80).T[:, -1:0:-2], atol=1e-4)


def test_the_whole_model_runs_on_the_inputs_of_a_fork(early):
    with onnxdbg.debug(SKIPS, INPUTS) as session, session.fork({"v0": -INPUTS[0]}) as fork:
        report = fork.compare()

    assert (report.ok, report.notes) == (True, [])


@pytest.mark.parametrize("node", ["Relu(x)", "Clip(x, zero)", "Where(always, x, zero)"])
def test_a_zero_keeps_its_sign_on_the_way_to_the_next_node(node):
    model = parse(f"""m (float[100] x) => (bool[100] y) <float zero = {{0}}, bool always = {{1}}> {{
        z = {node}  r = Reciprocal(z)  y = IsInf(r) }}""")
    x = np.ones(100, np.float32)
    x[80] = -0.0

    assert onnxdbg.compare(model, [x]).ok


def test_like_random_nodes_with_one_seed_draw_the_same_as_in_the_whole_model():
    model = parse("""m (float[4] x) => (float[4] a, float[4] b) {
        a = RandomUniformLike<seed = 1.0>(x)  b = RandomUniformLike<seed = 1.0>(x) }""")
    a, b = onnxdbg.record(model, runtime="onnxruntime").outputs.values()

    np.testing.assert_array_equal(a, b)
