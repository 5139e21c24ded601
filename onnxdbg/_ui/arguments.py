"""The options that the magic and the command line share."""

import argparse
from typing import Any

from onnxdbg._analysis.numerics.tolerance import Tolerance
from onnxdbg._api.session import Session
from onnxdbg._runtimes.registry import RUNTIMES
from onnxdbg._session.watches import CONDITIONS
from onnxdbg._ui.runtime_options import name_and_value, runtimes_with_options


def add_run_options(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(RUNTIMES)
    add = parser.add_argument
    add("--runtime", default="reference", help=f"the runtime that runs the model: {names}")
    add(
        "--option",
        type=name_and_value,
        action="append",
        metavar="NAME=VALUE",
        help="an option of the runtime, such as threads=1, disabled_optimizers=A,B, config.KEY=1, "
        "plugins=MODULE or providers.PROVIDER.KEY=VALUE",
    )
    add(
        "--dim",
        type=_dimension,
        action="append",
        metavar="N=2",
        help="the size of a dynamic dimension in generated inputs, such as batch=2",
    )
    add("--seed", type=int, default=0, help="the random seed for generated inputs")
    add(
        "--memory-limit",
        metavar="SIZE",
        help="move recorded values to disk beyond this size, such as 2GB",
    )
    add(
        "--limit",
        type=lambda text: text.partition("=")[::2],
        action="append",
        metavar="NAME=N",
        help="change the limit on steps, depth or value_size, such as steps=10M",
    )


def add_comparison_options(parser: argparse.ArgumentParser, *, against: bool = True) -> None:
    add = parser.add_argument
    if against:
        add(
            "--against",
            default="onnxruntime",
            help="what to compare with: a runtime (default: onnxruntime), a trace or a tensor dump",
        )
    add("--rtol", type=float, help="the relative tolerance (default: chosen for each value)")
    add("--atol", type=float, help="the absolute tolerance (default: chosen for each value)")


def add_stop_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        *("-b", "--break"),
        dest="breaks",
        action="append",
        metavar="WHERE",
        help="run to a breakpoint: a node, a value, an operator type, a glob or an address",
    )
    parser.add_argument(
        "--watch",
        action="append",
        metavar="COND",
        help=f"run until a node's output meets a condition: {', '.join(CONDITIONS)}",
    )


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {"runtime": args.runtime, "dims": dict(args.dim or ()), "seed": args.seed}
    options |= {"memory_limit": args.memory_limit, "limits": args.limit and dict(args.limit)}
    if "against" in args:
        options["against"] = args.against
    if "rtol" in args:
        options["tolerance"] = Tolerance(rtol=args.rtol, atol=args.atol)
    sides: dict[str, str] = {
        side: options[side] for side in ("against", "runtime") if side in options
    }
    return options | runtimes_with_options(sides, args.option or ())


def run_to_first_stop(session: Session, args: argparse.Namespace) -> None:
    for where in args.breaks or ():
        session.break_at(where)
    for condition in args.watch or ():
        session.watch(condition)
    if session.breakpoints:
        session.resume()


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a size, such as batch=2")
    return name, int(size)
