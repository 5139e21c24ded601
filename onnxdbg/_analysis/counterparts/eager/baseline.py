"""A module or a function, and how the inputs are passed to it."""

import inspect
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from inspect import Parameter
from typing import Any

from onnxdbg._analysis.counterparts.eager.outputs import as_tensor, flattened
from onnxdbg._analysis.counterparts.eager.recording import Recording
from onnxdbg._errors import OnnxDbgError, counted, listed

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
_NAMED = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY


class PythonBaseline:
    """A method of a module, such as `model.encode`, counts as that module."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, type):
            raise OnnxDbgError(f"The baseline {given.__name__} is a class. Give an instance of it.")
        # Whoever has a module has imported PyTorch.
        torch = sys.modules.get("torch")
        given = getattr(given, "_orig_mod", given)  # the module inside torch.compile's
        owners = (given, getattr(given, "__self__", None))
        self.module: Any = next(
            (x for x in owners if torch and isinstance(x, torch.nn.Module)), None
        )
        self.name = "function" if self.module is None else "module"
        self._function = given
        self._parameters = _parameters_of(self.module.forward if self.module is given else given)

    @property
    def positional_names(self) -> list[str]:
        return [name for name, one in self._parameters.items() if one.kind in _POSITIONAL]

    def takes(self, name: str) -> bool:
        return name in self._parameters and self._parameters[name].kind in _NAMED

    def record(self, inputs: Mapping[str, Any]) -> Recording:
        if self.module is not None:
            from onnxdbg._analysis.counterparts.eager.recorder import record

            return record(self.module, self._call, inputs)
        # It may write to its arguments.
        result = self._call({name: _copied(value) for name, value in inputs.items()})
        outputs = {path: as_tensor(leaf) for path, leaf in flattened(result).items()}
        return Recording(outputs, given=inputs, again=self.record)

    def _call(self, inputs: Mapping[str, Any]) -> Any:
        args, kwargs = self._arguments(inputs)
        # A pre-hook sees only positional arguments, and an exported program takes no others.
        for name in () if args else self.positional_names:
            if name not in kwargs or self._parameters[name].default is not Parameter.empty:
                break
            args.append(kwargs.pop(name))
        try:
            return self._function(*args, **kwargs)
        except Exception as error:
            passed = [counted(len(args), "input") + " by position"] if args else []
            passed += [f"{listed(kwargs)} by name"] if kwargs else []
            shown = ", ".join(name if name.isidentifier() else "x" for name in inputs)
            how = (
                f"wrap it in a torch.nn.Module whose forward(self, {shown}) calls it"
                if self.module is not None
                else f"wrap it, as in lambda {shown}: ..."
            )
            raise OnnxDbgError(
                f"The {self.name} raised {type(error).__name__}: {error}\nIt was given "
                f"{' and '.join(passed) or 'no input'}. If it takes them in another form, {how}."
            ) from error

    def _arguments(self, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """By name where it has that name. The others fill the parameters left, in order."""
        named = {name: value for name, value in inputs.items() if self.takes(name)}
        rest = {name: value for name, value in inputs.items() if name not in named}
        kinds = {one.kind for one in self._parameters.values()}
        free = [name for name in self.positional_names if name not in named]
        required = [name for name in free if self._parameters[name].default is Parameter.empty]
        by_keyword = Parameter.VAR_KEYWORD in kinds and Parameter.VAR_POSITIONAL not in kinds
        if not rest or (by_keyword and not required and (named or not free)):
            return [], dict(inputs)
        if not named or len(free) < len(rest):
            return list(inputs.values()), {}
        return [], named | dict(zip(free, rest.values(), strict=False))


def _parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled code need not have a signature
        return {}


def _copied(value: Any) -> Any:
    return value.detach().clone() if hasattr(value, "detach") else deepcopy(value)
