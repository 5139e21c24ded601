"""The command line.

It exits with 0 if nothing was found, 1 for findings, and 2 if it could not run or check enough.
"""

import argparse
import io
import json
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version

from onnxdbg._analysis.repairing import as_target
from onnxdbg._analysis.samples.metrics import METRIC_NAMES
from onnxdbg._api import functions
from onnxdbg._api.report import Report
from onnxdbg._api.two_models import compare_models
from onnxdbg._api.view import unwrap
from onnxdbg._errors import OnnxDbgError, as_path, as_share
from onnxdbg._model.saving import refuse_to_overwrite
from onnxdbg._ui import arguments, baseline_argument
from onnxdbg._ui.console import Console

_COULD_NOT_RUN = 2
_INTERRUPTED = 130


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnxdbg",
        description="Debug ONNX models.",
        epilog="Exit status: 0 if nothing was found, 1 for findings, 2 if it could not run.",
    )
    parser.add_argument("--version", action="version", version=f"onnxdbg {version('onnxdbg')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    inputs = "the inputs, such as a .npz file (default: generate them)"

    def command(name: str, text: str, epilog: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=text, description=text, epilog=epilog, allow_abbrev=False
        )
        if name != "demo":
            what = baseline_argument.HELP if name == "compare-models" else "the path of the model"
            sub.add_argument("model", metavar="MODEL", help=what)
        if not epilog:
            sub.add_argument("--inputs", metavar="FILE", help=inputs)
            arguments.add_run_options(sub)
            if name != "record":
                arguments.add_comparison_options(sub, against=name != "compare-models")
        return sub

    passed_on = "Other options, such as --no-browser and --port, go to JupyterLab."
    command("demo", "open a tour in JupyterLab", passed_on)
    command("lab", "open a model in JupyterLab", passed_on)
    arguments.add_stop_options(command("debug", "step through a model in a console"))
    recorder = command("record", "run a model and save every value as a trace")
    recorder.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="the trace file to write"
    )
    for sub in (
        command("compare", "find the nodes on which two runtimes disagree"),
        command("diagnose", "name the root cause of an error, a NaN or a disagreement"),
    ):
        _add_report_options(sub)
        sub.add_argument(
            "--reproduce", metavar="FOLDER", help="write a minimal reproducer of the first finding"
        )
        sub.add_argument(
            "--repair", metavar="FILE", help="apply the remedies that work, and save the model"
        )
    commands.choices["diagnose"].add_argument(
        "--probe",
        action="store_true",
        help="also try other sizes of the dynamic dimensions, and each row of a batch alone",
    )
    models = command("compare-models", "find where a converted model departs from MODEL")
    models.add_argument("candidate", metavar="CANDIDATE", help="the path of the converted model")
    models.add_argument(
        "--mask", metavar="INPUT", help="the attention mask: an input that is 0 at padding"
    )
    models.add_argument(
        "--samples",
        nargs="+",
        metavar="PATH",
        help="several inputs: a folder, files, or one file with the samples on its first axis",
    )
    models.add_argument(
        "--metric", choices=METRIC_NAMES, help="how to compare outputs (default: relative error)"
    )
    models.add_argument(
        "--repair", metavar="FILE", help="write the candidate with parts of MODEL put back"
    )
    models.add_argument(
        "--target", type=float, help="the most that the figure may be after --repair, such as 0.05"
    )
    models.set_defaults(runtime="onnxruntime", reproduce=None)
    _add_report_options(models)
    for sub in (commands.choices["diagnose"], models):
        text = "run N turns of greedy decoding; of the inputs, only the token ids are needed"
        sub.add_argument("--generate", type=int, default=0, metavar="N", help=text)
    return parser


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--html", metavar="FILE", help="also save the report as an interactive HTML page"
    )
    parser.add_argument(
        "--min-checked",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="exit with 2 if less than this share of the nodes, from 0 to 1, was checked",
    )


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has the locale's code page, which cannot hold every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser()
    args, rest = parser.parse_known_args(argv)
    if rest and args.command not in ("demo", "lab"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if args.command in ("demo", "lab"):
            return _open_lab(args, rest)
        return {"debug": _debug, "record": _record}.get(args.command, _report)(args)
    except OnnxDbgError as error:
        print(f"onnxdbg: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:
        # Python's own status for this is 1, which a script would read as a finding.
        traceback.print_exc()
    return _COULD_NOT_RUN


def _print(result: object) -> None:
    """Prints, and ignores a closed pipe (as with `| head`) so that files are still written."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _open_lab(args: argparse.Namespace, jupyter_args: list[str]) -> int:
    from onnxdbg._ui import lab

    if args.command == "demo":
        return lab.open_demo(jupyter_args)
    return lab.open_model(as_path(args.model), jupyter_args)


def _debug(args: argparse.Namespace) -> int:
    with functions.debug(args.model, args.inputs, **arguments.run_options(args)) as session:
        arguments.run_to_first_stop(session, args)
        Console(session).interact()
    return 0


def _record(args: argparse.Namespace) -> int:
    trace = functions.record(args.model, args.inputs, **arguments.run_options(args))
    trace.save(args.output)
    _print(trace)
    return 0 if trace.error is None else 1


def _repair(report: Report, args: argparse.Namespace) -> None:
    """Repairs and saves the model. The exit status still describes the original model."""
    path, repair = as_path(args.repair), unwrap(report.repair(target=vars(args).get("target")))
    read = [args.inputs, *(vars(args).get("samples") or ())]
    refuse_to_overwrite(path, *map(as_path, filter(None, read)))
    repair.save(path)
    lines = [str(repair), f"Wrote the model to {path}."]
    if repair.changes_inputs:
        lines.append(f"Wrote the inputs to {repair.save_inputs(path)}.")
    if repair.options:
        lines.append(f"Run it with these onnxruntime options: {dict(repair.options)}.")
    if args.json:
        print(*lines, sep="\n", file=sys.stderr)
    else:
        _print("\n".join(["", *lines]))


def _report(args: argparse.Namespace) -> int:
    options = arguments.run_options(args) | {
        n: getattr(args, n) for n in ("probe", "generate") if n in args
    }
    min_checked = as_share("--min-checked", args.min_checked)
    if args.command == "compare-models":
        if args.target is not None:
            as_target(args.target)
            if not args.repair:
                raise OnnxDbgError(
                    "--target says what --repair must reach. Give --repair FILE too."
                )
        samples = args.samples[0] if len(args.samples or ()) == 1 else args.samples
        options |= {"samples": samples, "metric": args.metric, "mask": args.mask}
        baseline = baseline_argument.read_baseline(args.model)
        report = compare_models(baseline, args.candidate, args.inputs, **options)
    else:
        analyse = functions.compare if args.command == "compare" else functions.diagnose
        report = analyse(args.model, args.inputs, **options)
    _print(json.dumps(report.to_dict(), indent=2) if args.json else report)
    if args.html:
        report.to_html(args.html)
    if args.reproduce and report.findings:
        folder = report.findings[0].reproduce(args.reproduce)
        print(f"Wrote a reproducer to {folder}, and saw it fail.", file=sys.stderr)
    if args.repair:
        _repair(report, args)
    if report.findings:
        return 1
    if shortfall := unwrap(report).shortfall(min_checked):
        print(f"onnxdbg: {shortfall}", file=sys.stderr)
    return 0 if report.ok and not shortfall else _COULD_NOT_RUN
