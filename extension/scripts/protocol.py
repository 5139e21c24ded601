"""Writes src/protocol.ts from the kernel's types. A test fails while that file is out of date."""

import inspect
import json
import types
import typing
from pathlib import Path

from onnxdbg._ui.workbench import protocol
from onnxdbg._ui.workbench.commands import Commands
from onnxdbg._ui.workbench.queries import Queries
from onnxdbg._ui.workbench.requests import Binary, handling_of
from onnxdbg._ui.workbench.tab import TabBackend

TARGET = Path(__file__).parents[1] / "src/protocol.ts"
HEADER = "// Written by scripts/protocol.py from onnxdbg/_ui/workbench/protocol.py. Do not edit."
PLAIN = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    types.NoneType: "null",
    typing.Any: "unknown",
}
ALIASES = {getattr(protocol, name): name for name in ("View", "Axes", "Region")}


def named(hint: typing.Any) -> str:
    return hint.__name__ if typing.is_typeddict(hint) else ALIASES.get(hint) or spelt(hint)


def spelt(hint: typing.Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        return PLAIN[hint]
    if origin is typing.Literal:
        return " | ".join(map(json.dumps, arguments))
    parts = list(map(named, arguments))
    if origin in (types.UnionType, typing.Union):
        return " | ".join(parts)
    forms = {list: "Array<{}>", dict: "Record<{}>", tuple: "[{}]", Binary: "{}"}
    return forms[origin].format(", ".join(parts))


def interface(record: typing.Any) -> str:
    fields = [
        f"  {name}{'?' if name in record.__optional_keys__ else ''}: {named(hint)};\n"
        for name, hint in typing.get_type_hints(record).items()
    ]
    comment = f"/** {' '.join(record.__doc__.split())} */\n" if record.__doc__ else ""
    return f"{comment}export interface {record.__name__} {{\n{''.join(fields)}}}"


def request(method: typing.Any) -> str:
    hints = typing.get_type_hints(method)
    reply = named(hints.pop("return"))
    fields = "; ".join(f"{name}: {named(hint)}" for name, hint in hints.items())
    parameters = f"{{ {fields} }}" if fields else "Record<string, never>"
    return f"  {method.__name__}: [{parameters}, {reply}];\n"


def typescript() -> str:
    requests = [
        request(method)
        for owner in (TabBackend, Commands, Queries)
        for name, method in inspect.getmembers(owner)
        if handling_of(owner, name)
    ]
    parts = [
        HEADER,
        *(f"export type {name} = {spelt(hint)};" for hint, name in ALIASES.items()),
        *map(interface, filter(typing.is_typeddict, vars(protocol).values())),
        "/** Each request's parameters and reply. */\n"
        f"export interface Requests {{\n{''.join(requests)}}}",
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    TARGET.write_text(typescript(), encoding="utf-8", newline="\n")
