"""What is pinned here is kept for good. Add to it; never change or remove."""

import inspect
import json

import onnxdbg
from onnxdbg._ui import cli, magic
from tests.support import parse

RUN = "dims=None seed=0 memory_limit=None limits=None progress=None"
TWO_RUNTIMES = f"model inputs=None * runtime='reference' against='onnxruntime' tolerance=None {RUN}"
SIGNATURES = {
    "debug": TWO_RUNTIMES,
    "compare": TWO_RUNTIMES,
    "diagnose": f"{TWO_RUNTIMES} probe=False generate=0",
    "record": f"model inputs=None * runtime='reference' {RUN}",
    "sweep": "model samples * executor=None runtime='reference' against='onnxruntime' "
    "tolerance=None limits=None progress=None",
    "compare_models": "baseline candidate inputs=None * samples=None metric=None generate=0 "
    f"runtime='onnxruntime' tolerance=None mask=None {RUN}",
    "load_trace": "path",
    "Trace.save": "self path",
    "runtime": "name / **options",
    "Tolerance": "* rtol=None atol=None",
    "Session.step": "self expand=False",
    "Session.diagnose": "self * probe=False generate=0",
    "Report.raise_if_failed": "self * min_checked=0.0",
    "Session.goto": "self address",
    "Session.fork": "self values",
    "Session.break_at": "self where=None * op_type=None when=None iteration=None hit=None",
    "Session.watch": "self condition where=None",
    "Trace.value": "self name",
    "Report.to_html": "self path",
    "Report.repair": "self * target=None",
    "Repair.save": "self path",
    "Finding.reproduce": "self folder",
}
MEMBERS = {
    "Session": "back break_at breakpoints close compare diagnose finish fork goto next resume "
    "resume_back stack step stop trace watch",
    "Stop": "error node reason",
    "Breakpoint": "enabled remove",
    "Node": "address attributes domain name op_type source",
    "Step": "inputs log node outputs runtime seconds",
    "Trace": "count error index notes outputs save to_pandas value",
    "Report": "findings notes ok raise_if_failed repair to_dict to_html to_pandas",
    "Finding": "effect inputs kind message nodes optimizer remedy reproduce source suspect value "
    "turn",
    "Repair": "changes inputs keep_in_float model options report save",
    "Runtime": "name",
    "Tolerance": "atol rtol",
}
RUN_FLAGS = "--against --atol --dim --limit --memory-limit --option --rtol --runtime --seed"
STOP_FLAGS = "--break --watch -b"
REPORT_FLAGS = f"{RUN_FLAGS} --html --inputs --json --min-checked --repair --reproduce"
COMMANDS = {
    "demo": "",
    "lab": "",
    "debug": f"{RUN_FLAGS} {STOP_FLAGS} --inputs",
    "record": "--dim --inputs --limit --memory-limit --option --output --runtime --seed -o",
    "compare-models": "--atol --dim --html --inputs --json --limit --mask --memory-limit --rtol "
    "--generate --metric --min-checked --option --repair --runtime --samples --seed --target",
    "compare": REPORT_FLAGS,
    "diagnose": f"{REPORT_FLAGS} --probe --generate",
}


def test_names():
    assert set(onnxdbg.__all__) == {
        "OnnxDbgError",
        *MEMBERS,
        *(n.split(".")[0] for n in SIGNATURES),
    }


def test_signatures():
    for path, expected in SIGNATURES.items():
        target = onnxdbg
        for name in path.split("."):
            target = getattr(target, name)
        parameters = inspect.signature(target).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        assert str(bare).strip("()").replace(",", "") == expected, path


def test_members():
    for name, expected in MEMBERS.items():
        cls = getattr(onnxdbg, name)
        members = {*dir(cls), *inspect.get_annotations(cls)}
        assert {m for m in members if not m.startswith("_")} == set(expected.split()), name


def flags(parser):
    return {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}


def test_flags():
    commands = cli.make_parser()._subparsers._group_actions[0].choices
    assert {name: flags(parser) for name, parser in commands.items()} == {
        name: set(text.split()) for name, text in COMMANDS.items()
    }
    assert flags(magic.make_parser()) == {*RUN_FLAGS.split(), *STOP_FLAGS.split(), "-o"}


def test_json_keys():
    model = parse("m (float x) => (float y) { y = Sqrt(x) }")
    model.graph.node[0].doc_string = "net.py(3): forward"
    report = json.loads(json.dumps(onnxdbg.diagnose(model, -1).to_dict()))
    (finding,) = report["findings"]
    (node,) = finding["nodes"]

    assert report["format"] == 1
    assert set(report) == {"format", "ok", "counts", "findings", "notes", "providers"}
    assert set(report["counts"]) == {"agree", "differ", "unchecked"}
    assert set(finding) == {
        *("kind", "message", "suspect", "optimizer", "nodes", "value"),
        *("remedy", "keep_in_float", "effect", "source", "turn"),
    }
    assert set(node) == {"name", "op_type", "address", "source"}
    assert set(node["source"]) == {"file", "line", "module"}
