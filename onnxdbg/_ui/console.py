"""A pdb-like console. Each command's docstring is its help."""

import ast
import cmd
import contextlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from onnxdbg._api.session import Breakpoint, Session, Stop
from onnxdbg._api.view import unwrap
from onnxdbg._engine.execution import coming_step
from onnxdbg._errors import OnnxDbgError, printable, quoted, suggestion
from onnxdbg._model import protos
from onnxdbg._model.node import NodeRecord
from onnxdbg._model.values import Value, as_native, describe, describe_with_content, is_float
from onnxdbg._session.watches import CONDITIONS

_ALIASES = {
    "s": "step",
    "n": "next",
    "c": "continue",
    "resume": "continue",
    "b": "break",
    "break_at": "break",
    "p": "print",
    "l": "list",
    "w": "where",
    "bt": "where",
    "stack": "where",
    "rb": "resume_back",
    "q": "quit",
    "exit": "quit",
    "h": "help",
}
_LISTED_AROUND = 5


class Console(cmd.Cmd):
    prompt = "(onnxdbg) "

    def __init__(self, session: Session, variables: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.session = session
        self._variables = variables or {}
        self._parents: list[Session] = []

    def interact(self) -> None:
        with contextlib.suppress(ImportError):  # Windows has no readline
            readline = importlib.import_module("readline")
            # Names are full of slashes and colons, at which completion would otherwise split.
            readline.set_completer_delims(" ")
            if "libedit" in (readline.__doc__ or ""):  # macOS's, which `cmd` binds only from 3.13
                readline.parse_and_bind("bind ^I rl_complete")
        self._say(repr(self.session), "Type help for the commands.")
        while True:
            try:
                return self.cmdloop()
            except KeyboardInterrupt:
                self._say("")

    def onecmd(self, line: str) -> bool:
        word, _, rest = line.strip().partition(" ")
        if word == "EOF":
            return True
        try:
            return bool(super().onecmd(f"{_ALIASES.get(word, word)} {rest}"))
        except OnnxDbgError as error:
            self._say(f"*** {error}")
            return False

    def default(self, line: str) -> None:
        if line not in self.session:
            commands = self.completenames("")
            raise OnnxDbgError(f"There is no command {quoted(line)}.{suggestion(line, commands)}")
        self.do_print(line)

    def do_step(self, argument: str) -> None:
        """s(tep) [expand]: run one node or step into it. expand also enters operators like Gelu."""
        if argument not in ("", "expand"):
            raise OnnxDbgError("step takes nothing, or the word expand.")
        self._show(self.session.step(expand=bool(argument)))

    def do_next(self, argument: str) -> None:
        """n(ext): run one node, without stepping into a loop, branch or function."""
        self._show(self.session.next())

    def do_finish(self, argument: str) -> None:
        """finish: run until the current loop, branch or function is done."""
        self._show(self.session.finish())

    def do_continue(self, argument: str) -> None:
        """c(ontinue), resume: run to the next breakpoint, watch or error, or to the end."""
        self._show(self.session.resume())

    def do_back(self, argument: str) -> None:
        """back: go back by one node."""
        self._show(self.session.back())

    def do_resume_back(self, argument: str) -> None:
        """resume_back, rb: go back to the previous breakpoint or watch, or to the start."""
        self._show(self.session.resume_back())

    def do_goto(self, argument: str) -> None:
        """goto WHERE: go to an address, or to a node's first execution, in either direction."""
        self._show(self.session.goto(argument))

    def do_break(self, argument: str) -> None:
        """b(reak) [WHERE] [iteration=N] [hit=N]: stop before a node. Alone, list the breakpoints.

        WHERE is a node, a value, an operator type, a glob, an address, a module or file.py:42.
        """
        words, numbers = argument.split(" "), {}
        while words and words[-1].partition("=")[0] in ("iteration", "hit"):
            option, _, number = words.pop().partition("=")
            numbers[option] = int(number) if number.isdecimal() else number
        if argument:
            self.session.break_at(" ".join(words) or None, **numbers)  # type: ignore[arg-type]
        self._list_breakpoints()

    def do_watch(self, argument: str) -> None:
        """watch nan|inf|fp16_overflow|mismatch [WHERE]: stop after a node with such an output."""
        condition, _, where = argument.partition(" ")
        self.session.watch(condition, where or None)
        self._list_breakpoints()

    def do_enable(self, argument: str) -> None:
        """enable NUMBER: switch a breakpoint or watch on."""
        self._breakpoint(argument).enabled = True
        self._list_breakpoints()

    def do_disable(self, argument: str) -> None:
        """disable NUMBER: switch a breakpoint or watch off."""
        self._breakpoint(argument).enabled = False
        self._list_breakpoints()

    def do_clear(self, argument: str) -> None:
        """clear NUMBER: remove a breakpoint or watch."""
        self._breakpoint(argument).remove()
        self._list_breakpoints()

    def do_print(self, argument: str) -> None:
        """p(rint) NAME: show a value in scope, with its statistics."""
        value = self.session[argument]
        self._say(f"{argument}  {describe(value)}{_statistics(value)}")
        with np.printoptions(threshold=200):
            self._say(str(value))

    def do_values(self, argument: str) -> None:
        """values: list the current frame's values, and those that it reads from outer graphs."""
        frame = self.session.stack[-1]
        self._table(frame.values)
        if frame.captured:
            self._say("captured:")
            self._table(frame.captured)

    def do_where(self, argument: str) -> None:
        """w(here), stack: show the call stack, starting with the main graph."""
        self._say(*(f"{frame.name}: {frame.node or 'at its end'}" for frame in self.session.stack))

    def do_list(self, argument: str) -> None:
        """l(ist): show the nodes around the current one."""
        frame, index = unwrap(self.session).debugger.position
        for op in frame.graph.ops[max(index - _LISTED_AROUND, 0) : index + _LISTED_AROUND + 1]:
            marker = (
                "->" if NodeRecord(op, frame.address) == unwrap(self.session.stop).node else "  "
            )
            call = f"{', '.join(op.outputs)} = {op.op_type}({', '.join(op.inputs)})"
            self._say(f"{marker} #{op.index} {op.name}: {call}")

    def do_node(self, argument: str) -> None:
        """node: show the current node's address, attributes and source."""
        node = self.session.stop.node
        if node is None:
            raise OnnxDbgError("There is no node at the end of the model.")
        self._say(f"{node.op_type} {node.name} {node.address} {node.source or ''}".rstrip())
        for name, value in node.attributes.items():
            shown = describe_with_content(value) if isinstance(value, np.ndarray) else repr(value)
            self._say(f"  {name} = {'a graph' if name in unwrap(node).op.roles else shown}")

    def do_fork(self, argument: str) -> None:
        """fork NAME=VALUE: continue in a copy of the session, with this value replaced.

        VALUE is a number or a list, or in IPython a variable. unfork returns to the original.
        """
        name, _, text = (part.strip() for part in argument.rpartition("="))
        try:
            value = self._variables[text] if text in self._variables else ast.literal_eval(text)
        except (SyntaxError, ValueError):
            raise OnnxDbgError("fork takes a name and a value, as in fork x=[1, 2].") from None
        forked = self.session.fork({name: value})
        self._parents.append(self.session)
        self.session = forked
        self._show(forked.stop)

    def do_unfork(self, argument: str) -> None:
        """unfork: drop the fork, and return to the session that it was made from."""
        if not self._parents:
            raise OnnxDbgError("This session is not a fork.")
        self.session.close()
        self.session = self._parents.pop()
        self._show(self.session.stop)

    def do_compare(self, argument: str) -> None:
        """compare: find the nodes on which the two runtimes disagree."""
        self._say(str(self.session.compare()))

    def do_diagnose(self, argument: str) -> None:
        """diagnose: name the root cause of what is wrong."""
        self._say(str(self.session.diagnose()))

    def do_quit(self, argument: str) -> bool:
        """q(uit): leave the console."""
        return True

    def do_help(self, arg: str) -> None:
        """h(elp) [COMMAND]: list the commands, or explain one."""
        if arg:
            super().do_help(_ALIASES.get(arg, arg))
        else:
            commands = (getattr(self, name) for name in vars(Console) if name.startswith("do_"))
            self._say(*(command.__doc__.splitlines()[0] for command in commands))

    def completedefault(self, *request: Any) -> list[str]:
        text, line = request[:2]
        word = line.split()[0]
        sources: dict[str, Callable[[], Iterable[str]]] = {
            **dict.fromkeys(("print", "fork"), unwrap(self.session).debugger.visible),
            **dict.fromkeys(("break", "goto"), self._places),
            "watch": lambda: (*CONDITIONS, *self._places()),
            "step": lambda: ["expand"],
        }
        names = sources.get(_ALIASES.get(word, word), list)()
        return sorted({name for name in names if name.startswith(text) and name.isprintable()})

    def _places(self) -> list[str]:
        nodes = protos.all_nodes(unwrap(self.session).model.proto)
        return [name for node in nodes for name in (node.name, node.op_type, *node.output) if name]

    def _breakpoint(self, number: str) -> Breakpoint:
        points = self.session.breakpoints
        if not (number.isdecimal() and 1 <= int(number) <= len(points)):
            raise OnnxDbgError(f"There is no breakpoint {quoted(number)}. Type break to list them.")
        return points[int(number) - 1]

    def _list_breakpoints(self) -> None:
        points = enumerate(self.session.breakpoints, 1)
        self._say(*[f"{number} {point!r}" for number, point in points] or ["No breakpoints."])

    def _show(self, stop: Stop) -> None:
        self._say(repr(stop))
        debugger = unwrap(self.session).debugger
        if stop.reason == "watch" and (done := debugger.execution.moments[debugger.cursor].step):
            self._table(done.output_values)
        elif step := unwrap(stop.error).step if stop.error else coming_step(debugger.position):
            self._table(step.input_values)

    def _table(self, values: Mapping[str, Value]) -> None:
        for name, value in values.items():
            self._say(f"  {name}  {describe_with_content(value)}")

    def _say(self, *lines: str) -> None:
        for line in lines:
            print(printable(line), file=self.stdout)


def _statistics(value: Value) -> str:
    if not (isinstance(value, np.ndarray) and value.size and is_float(value.dtype)):
        return ""
    finite = as_native(value)[np.isfinite(value)]
    parts = []
    if finite.size:
        parts += [f"min {finite.min():.6g}", f"max {finite.max():.6g}"]
        parts += [f"mean {finite.mean(dtype=np.float64):.6g}"]
    counts = {"NaN": np.isnan(value).sum(), "Inf": np.isinf(value).sum()}
    return "  " + ", ".join([*parts, *(f"{n} {kind}" for kind, n in counts.items() if n)])
