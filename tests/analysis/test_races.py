"""Results that change from run to run: races, and random numbers."""

import itertools

import numpy as np
import onnxruntime
import pytest

import onnxdbg
from onnxdbg._runtimes.native import NativeRunner
from onnxdbg._runtimes.ort_runner import OrtRunner
from tests.support import case, names, needs_two_cores, normal, parse

CHAIN = "m (float[4] x) => (float[4] y) { a = Tanh(x)  [shaky] b = Cosh(a)  y = Neg(b) }"
IN_A_BRANCH = """m (float[4] x, bool c) => (float[4] y) { a = Tanh(x)
    y = If(c) <then_branch = t () => (float[4] p) { n = Neg(a)  [shaky] p = Cosh(n) },
               else_branch = e () => (float[4] q) { q = Abs(a) }> }"""


@pytest.fixture
def shaky(monkeypatch):
    """Spoils every nth run of any model with a Cosh, as a race would, but not by chance."""

    def install(every, *, start=1, on_one_thread=False, fails=False):
        request, runs, sessions = OrtRunner._request, itertools.count(start), {}

        def spoiling(self, worker, message):
            key = message.get("session")
            spec = sessions[key] = message.get("open") or sessions.get(key)
            reply = request(self, worker, message)
            if spec is None:  # a node's session that was opened in a batch
                return reply
            threads = not spec.get("one_thread") and (on_one_thread or spec["threads"] != 1)
            has_it = isinstance(spec["model"], bytes) and b"Cosh" in spec["model"]
            if threads and has_it and "feeds" in message and next(runs) % every == 0:
                if fails:
                    return request(self, worker, message | {"feeds": {}})
                return reply | {"outputs": [output + 1 for output in reply["outputs"]]}
            return reply

        monkeypatch.setattr(OrtRunner, "_request", spoiling)

    return install


@pytest.mark.parametrize("text", [CHAIN, IN_A_BRANCH], ids=["main", "branch"])
@pytest.mark.parametrize("start", [0, 1], ids=["first run wrong", "first run right"])
def test_a_race_is_located_and_cured_by_one_thread(shaky, text, start):
    shaky(2, start=start)
    report = onnxdbg.diagnose(parse(text))
    (finding,) = report.findings

    assert (finding.kind, finding.optimizer, names(finding)) == ("inconsistent", None, ["shaky"])
    assert finding.suspect == "onnxruntime"
    assert "race" in finding.message
    assert finding.effect > 0.1
    repair = report.repair()
    assert (repair.options, repair.report.ok) == ({"threads": 1}, True)


def test_compare_blames_no_pass_for_a_race_that_spoils_its_one_run(shaky):
    shaky(3, start=0)
    (finding,) = onnxdbg.compare(parse(CHAIN)).findings
    assert (finding.kind, names(finding)) == ("inconsistent", ["shaky"])


def test_what_one_thread_does_not_cure_is_not_called_a_race(shaky):
    shaky(2, on_one_thread=True)
    (finding,) = onnxdbg.diagnose(parse(CHAIN)).findings

    assert (finding.kind, finding.remedy, finding.suspect) == ("inconsistent", None, None)
    assert "race" not in finding.message


def test_a_later_run_that_fails_is_found(shaky):
    shaky(2, fails=True)
    (finding,) = onnxdbg.diagnose(parse(CHAIN)).findings
    assert "one run succeeds, and a later one fails" in finding.message


def test_only_diagnose_repeats_a_healthy_model_and_loads_it_once(monkeypatch):
    sessions, run_repeatedly = [], NativeRunner.run_repeatedly

    def counting(self, *arguments, **options):
        sessions.append(0)
        for outputs in run_repeatedly(self, *arguments, **options):
            sessions[-1] += 1
            yield outputs

    monkeypatch.setattr(NativeRunner, "run_repeatedly", counting)
    assert onnxdbg.compare(parse(CHAIN)).ok
    assert sessions == []
    assert onnxdbg.diagnose(parse(CHAIN)).ok
    assert len(sessions) == 1
    assert sessions[0] >= 2


@needs_two_cores
def test_the_repaired_scatter_repeats_itself_in_plain_onnxruntime():
    model, inputs = case("scatternd_race")
    repair = onnxdbg.diagnose(model, inputs).repair()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = repair.options["threads"]
    session = onnxruntime.InferenceSession(repair.model.SerializeToString(), options)
    results = [session.run(None, dict(repair.inputs))[0] for _ in range(20)]

    assert repair.options == {"threads": 1}
    assert all(np.array_equal(result, results[0]) for result in results)
    np.testing.assert_allclose(results[0], onnxdbg.record(model, inputs).outputs["y"], rtol=1e-4)


def test_a_few_repeated_indices_are_no_finding():
    model = parse("""m (float[4,2] x, int64[3,1] i, float[3,2] u) => (float[4,2] y) {
        y = ScatterND<reduction = "add">(x, i, u) }""")
    assert onnxdbg.diagnose(model, [normal(4, 2), [[1], [1], [-3]], normal(3, 2)]).ok


def test_random_nodes_are_named_with_their_effect():
    model = parse("""m (float[4000] x) => (float[4000] y, float[4000] z) {
        [noise] n = RandomNormalLike<scale = 0.1>(x)  y = Add(x, n)  z = Neg(x) }""")
    report = onnxdbg.diagnose(model, [np.ones(4000, np.float32)])
    (note,) = (note for note in report.notes if "draws random numbers" in note)

    assert report.ok
    assert 'in RandomNormalLike "noise", so the output "y" is unchecked' in note
    # Two draws are apart by the root of 2 times their scale.
    assert float(note.split("move by ")[1].split()[0]) == pytest.approx(0.141, abs=0.015)


def test_random_numbers_that_reach_no_output_are_said_to():
    model = parse("m (float[4] x) => (float[4] y) { [noise] n = RandomUniformLike(x)  y = Neg(x) }")
    assert '"noise". They reach no output.' in onnxdbg.diagnose(model).notes[-1]
