"""The %onnx_debug magic."""

import argparse
import io
import keyword
import re
import shlex
from typing import Any, NoReturn

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

from onnxdbg._api.functions import debug
from onnxdbg._api.report import Report
from onnxdbg._api.view import unwrap
from onnxdbg._errors import OnnxDbgError, as_path, quoted, suggestion
from onnxdbg._runtimes.registry import RUNTIMES
from onnxdbg._ui import arguments, in_jupyter, workbench_bundle
from onnxdbg._ui.console import Console

_COMMENT = re.compile(r"\s*#(\s|$)", re.ASCII)


class MagicError(OnnxDbgError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would only point into the magic."""
        return [f"OnnxDbgError: {self}"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MagicError(f"{message}. See %onnx_debug?")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="%onnx_debug", add_help=False, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", help="a path, or a model or report variable")
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs="?",
        help="a variable, or the path of a file such as .npz; generated if left out",
    )
    arguments.add_stop_options(parser)
    arguments.add_run_options(parser)
    arguments.add_comparison_options(parser)
    parser.add_argument("-o", dest="variable", metavar="VAR", help="bind the session to VAR")
    return parser


def split_line(line: str) -> list[str]:
    """Splits a line as a shell does, but keeps `#` (addresses) and backslashes (Windows paths)."""
    text = io.StringIO(line)
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    words = []
    try:
        while not _COMMENT.match(line, text.tell()) and (word := lexer.get_token()) is not None:
            words.append(word)
    except ValueError as error:
        raise MagicError(f"{error} in the arguments.") from None
    return words


@magics_class
class OnnxMagics(Magics):
    @no_var_expand
    @line_magic
    def onnx_debug(self, line: str) -> None:
        try:
            self._debug(make_parser().parse_intermixed_args(split_line(line)))
        except OnnxDbgError as error:
            raise MagicError(str(error)) from None

    onnx_debug.__doc__ = f"""Debug an ONNX model: see its graph, step, and compare two runtimes.

%onnx_debug model.onnx inputs
%onnx_debug model.onnx -b Softmax --dim batch=2 -o session

{make_parser().format_help()}"""

    def _debug(self, args: argparse.Namespace) -> None:
        if args.variable and (not args.variable.isidentifier() or keyword.iskeyword(args.variable)):
            raise OnnxDbgError(f"-o takes the name of a variable, not {quoted(args.variable)}.")
        options = arguments.run_options(args)
        for side in ("runtime", "against"):
            if (word := options[side]) not in RUNTIMES:
                options[side] = self._variables.get(word, word)
        inputs = None if args.inputs is None else self._resolve(args.inputs)
        model = self._resolve(args.model)
        if isinstance(model, Report):
            if inputs is not None or args.breaks or args.watch or args.variable:
                raise OnnxDbgError(
                    "A report can only be browsed. Leave out INPUTS, -b, --watch and -o."
                )
            bundle = workbench_bundle(unwrap(model))
            data, metadata = bundle if isinstance(bundle, tuple) else (bundle, {})
            display(data, metadata=metadata, raw=True)
            return
        session = debug(model, inputs, **options)
        arguments.run_to_first_stop(session, args)
        if args.variable:
            self._variables[args.variable] = session
        if in_jupyter():
            display(session)
        else:
            Console(session, self._variables).interact()

    @property
    def _variables(self) -> dict[str, Any]:
        assert self.shell is not None
        variables: dict[str, Any] = self.shell.user_ns
        return variables

    def _resolve(self, word: str) -> Any:
        # IPython's own $name and {name} would turn the variable into text.
        name = word.removeprefix("$").removeprefix("{").removesuffix("}")
        if name in self._variables:
            return self._variables[name]
        if not as_path(word).exists() and name.isidentifier():
            public = [other for other in self._variables if not other.startswith("_")]
            hint = suggestion(name, public)
            hint = hint if hint.startswith(" Did") else ""
            raise OnnxDbgError(f"There is no variable or file {quoted(word)}.{hint}")
        return word
