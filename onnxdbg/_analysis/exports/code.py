"""Reads the module's source, to tell which statement a look at a tensor has steered.

Only files that have just run are read, and never one that a model names.
"""

import ast
import linecache
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxdbg._analysis.counterparts.eager.recording import Line, Operation, Reading, Recording

_BRANCHES = ast.If, ast.IfExp, ast.Match
_LOOPS = ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp
_ON_NUMBERS = ("math.", "np.", "int", "float", "min", "max", "abs", "round", "sum", "sorted")
_ASSIGNMENTS = ast.Assign, ast.AugAssign, ast.AnnAssign
_LOOKS = {"shape", "size", "ndim", "dim", "numel", "item", "tolist", "numpy"}
_A_SIZE = re.compile(r"[\w.]+\.(shape\[-?\w+\]|size\(-?\w+\)|numel\(\))")
# Tracing follows the operators on a size, and so pow and prod, but none of these functions.
_CONVERTING = {"len", "int", "float", "min", "max", *dir(math)} - {"pow", "prod"}
_LIBRARIES = ("math.", "np.", "numpy.")

_Walk = Callable[[ast.AST], Iterator[ast.AST]]


def text_at(file: str | None, number: int | None) -> str | None:
    return linecache.getline(file, number).strip() or None if file and number else None


def lines_of(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), (getattr(node, "end_lineno", 0) or 0) + 1)


@dataclass(frozen=True)
class Control:
    """A branch or a loop in one call of a function. `head` is what decides about it."""

    node: ast.AST
    head: ast.expr
    line: Line
    # The looks at tensors that went into the head.
    drivers: Sequence[Reading]

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, _LOOPS)

    @cached_property
    def by_data(self) -> bool:
        return any(r.kind in ("truth", "number", "array") and r.tensor.varies for r in self.drivers)

    @property
    def leaves_early(self) -> bool:
        return any(
            isinstance(n, ast.Return | ast.Break | ast.Continue) for n in ast.walk(self.node)
        )

    def holds(self, operation: Operation) -> bool:
        line = operation.place.line_in(self.line.call)
        return line is not None and line.number in lines_of(self.node)


@dataclass(frozen=True)
class Conversion:
    """A call, such as `int(x.shape[0])`, that takes a size where tracing cannot follow it."""

    call: ast.Call
    line: Line

    @property
    def name(self) -> str:
        return ast.unparse(self.call.func)

    @property
    def chooses(self) -> bool:
        return self.name in ("min", "max")

    @property
    def is_needless(self) -> bool:
        """Whether the size itself would do in its place."""
        is_size = bool(_A_SIZE.fullmatch(ast.unparse(self.call.args[0])))
        return self.name in ("len", "float") or (self.name == "int" and is_size)


class Code:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._trees: dict[str, ast.AST] = {}

    def controls(self, line: Line) -> Iterator[Control]:
        """Those of the function in which the line runs, but for checks that only raise or warn."""
        for node in self._nodes_around(line):
            if isinstance(node, ast.If) and not node.orelse and all(map(_only_objects, node.body)):
                continue
            if isinstance(node, (*_BRANCHES, *_LOOPS)):
                head = _head_of(node)
                at = line._replace(number=head.lineno)
                yield Control(node, head, at, self._readings(at, self._feeding(at, head)))

    def readings_for(self, line: Line) -> list[Reading]:
        """The looks at tensors from which the statement on this line has its numbers.

        A look that only chooses a branch gives it none, even on the same line.
        """
        looks = self._readings(line, self.lines_feeding(line, _outside_conditions))
        return [look for look in looks if not self._only_steers(look, line)]

    def conversions_for(self, line: Line) -> Iterator[Conversion]:
        """Those through which the statement on this line has its numbers."""
        feeding = self.lines_feeding(line, _outside_conditions)
        for call in self._calls_around(line):
            if call.lineno in feeding and self._is_given_a_size(call, line):
                yield from self._conversions_in(call, line)

    def _conversions_in(self, call: ast.Call, line: Line) -> Iterator[Conversion]:
        """The call itself, or what a function of the same file does with its parameters."""
        if _converts(call):
            yield Conversion(call, line._replace(number=call.lineno))
            return
        name = ast.unparse(call.func).removeprefix("self.")
        functions = (n for n in ast.walk(self._trees[line.file]) if isinstance(n, ast.FunctionDef))
        for function in (one for one in functions if one.name == name):
            parameters = {one.arg for one in function.args.args} - {"self"}
            calls = self._calls_around(line._replace(number=function.lineno))
            for inner in filter(_converts, calls):
                looks = any(_may_look(n, True) for one in inner.args for n in ast.walk(one))
                if not (looks or _is_len(inner)) and parameters & _names(inner, ast.Load):
                    yield Conversion(inner, line._replace(number=inner.lineno))

    def _calls_around(self, line: Line) -> list[ast.Call]:
        """Those with arguments in the function that has the line, outside its conditions."""
        nodes = self._nodes_around(line)
        heads = {n for one in nodes if isinstance(one, _BRANCHES) for n in ast.walk(_head_of(one))}
        return [n for n in nodes if isinstance(n, ast.Call) and n.args and n not in heads]

    def _is_given_a_size(self, call: ast.Call, line: Line) -> bool:
        here = self._readings(line, set(lines_of(call)))
        if _is_len(call):
            return any(look.kind == "length" for look in here)
        given = [node for argument in call.args for node in ast.walk(argument)]
        if any(_may_look(n, r.place.stack[0].call == line.call) for r in here for n in given):
            return True
        earlier = self._feeding(line, call, _outside_conditions) - set(lines_of(call))
        return any(look.kind in ("size", "length") for look in self._readings(line, earlier))

    def _only_steers(self, look: Reading, line: Line) -> bool:
        at = look.place.line_in(line.call) or line
        here = [n for n in self._nodes_around(at) if at.number in lines_of(n)]
        heads = [_head_of(n) for n in here if isinstance(n, _BRANCHES)]
        inside = {n for head in heads if at.number in lines_of(head) for n in ast.walk(head)}
        is_direct = look.place.stack[0].call == line.call
        rest = (n for n in here if n not in inside)
        return bool(inside) and not any(_may_look(n, is_direct) for n in rest)

    def lines_feeding(self, line: Line, walk: _Walk = ast.walk) -> set[int]:
        around = [n for n in self._nodes_around(line) if line.number in lines_of(n)]
        simple = [n for n in around if isinstance(n, ast.stmt) and not hasattr(n, "body")]
        return self._feeding(line, simple[-1], walk) if simple else set()

    def _readings(self, line: Line, numbers: set[int]) -> list[Reading]:
        looks = (event for number, event in self._by_call.get(line.call, []) if number in numbers)
        return [look for look in looks if isinstance(look, Reading) and look.kind != "dropout"]

    def _feeding(self, line: Line, reader: ast.AST, walk: _Walk = ast.walk) -> set[int]:
        """Its own lines, and those of the assignments of Python values that it uses."""
        events = self._by_call.get(line.call, [])
        nodes = self._nodes_around(line)
        assignments = [n for n in nodes if isinstance(n, _ASSIGNMENTS)]
        always_run = nodes[0].body if nodes and isinstance(nodes[0], ast.FunctionDef) else []
        found, pending = {reader}, [reader]
        while pending:
            node = pending.pop()
            used = _names(node, ast.Load, walk)
            for earlier in assignments:
                before = earlier.lineno < lines_of(node).start
                if earlier in found or not before or used.isdisjoint(_names(earlier, ast.Store)):
                    continue
                ran = [event for number, event in events if number in lines_of(earlier)]
                is_python = not ran or isinstance(ran[-1], Reading) or not _varies(ran[-1])
                if is_python and (ran or earlier in always_run or not _has_call(earlier)):
                    found.add(earlier)
                    pending.append(earlier)
        return {number for node in found for number in lines_of(node)}

    @cached_property
    def _by_call(self) -> dict[int, list[tuple[int, Operation | Reading]]]:
        """What happened during each call of a function, with the line that it was at."""
        events: list[Operation | Reading] = [*self._recording.operations, *self._recording.readings]
        by_call: dict[int, list[tuple[int, Operation | Reading]]] = {}
        for event in sorted(events, key=lambda event: event.time):
            if not (isinstance(event, Operation) and event.through_view):
                for line in event.place.stack:
                    by_call.setdefault(line.call, []).append((line.number, event))
        return by_call

    def _nodes_around(self, line: Line) -> list[ast.AST]:
        """All of the innermost function that has the line."""
        if line.file not in self._trees:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[line.file] = ast.parse("".join(linecache.getlines(line.file)))
            except (SyntaxError, ValueError):  # it has been edited since
                self._trees[line.file] = ast.Pass()
        scope, pending = None, [self._trees[line.file]]
        while pending:
            node = pending.pop()
            scope = node if isinstance(node, ast.FunctionDef) else scope
            pending += [n for n in ast.iter_child_nodes(node) if line.number in lines_of(n)]
        return list(ast.walk(scope)) if scope else []


def _is_len(call: ast.Call) -> bool:
    return ast.unparse(call.func) == "len"


def _converts(call: ast.Call) -> bool:
    function = ast.unparse(call.func)
    return function in _CONVERTING or (function.startswith(_LIBRARIES) and function != "math.prod")


def _varies(operation: Operation) -> bool:
    return any(tensor.varies for tensor in (*operation.inputs, *operation.outputs))


def _has_call(node: ast.AST) -> bool:
    """Of a layer or a method. One that left no trace lies in a branch that was not taken."""
    calls = (n.func for n in ast.walk(node) if isinstance(n, ast.Call))
    return any(not ast.unparse(function).startswith(_ON_NUMBERS) for function in calls)


def _head_of(node: ast.AST) -> ast.expr:
    node = next(iter(getattr(node, "generators", ())), node)
    head: ast.expr = next(getattr(node, f) for f in ("test", "iter", "subject") if hasattr(node, f))
    return head


def _only_objects(statement: ast.stmt) -> bool:
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    tells = is_call and any(w in ast.unparse(statement)[:20] for w in ("warn", "print", "log"))
    return tells or isinstance(statement, ast.Raise | ast.Assert)


def _may_look(node: ast.AST, is_direct: bool) -> bool:
    """A look that `is_direct` is made by this function itself, and not by one that it calls."""
    if isinstance(node, ast.Call):
        return not is_direct or ast.unparse(node.func).startswith(("len", *_ON_NUMBERS))
    return is_direct and isinstance(node, ast.Attribute) and node.attr in _LOOKS


def _outside_conditions(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    parts = (node.body, node.orelse) if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)
    for part in parts:
        yield from _outside_conditions(part)


def _names(node: ast.AST, context: type[ast.expr_context], walk: _Walk = ast.walk) -> set[str]:
    names = (n for n in walk(node) if isinstance(n, ast.Name | ast.Attribute))
    return {ast.unparse(n) for n in names if isinstance(n.ctx, context)}
