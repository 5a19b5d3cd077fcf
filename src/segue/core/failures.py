"""Exceptions: how they are recorded, rebuilt and shown, and which steps they came from."""

from __future__ import annotations

import contextlib
import enum
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from segue.core import source
from segue.core.errors import SegueError
from segue.core.values import SCALARS, dumps, loads

_STEP, _TRACE = "_segue_step", "_segue_trace"
_PLUMBING = tuple(
    os.path.join(os.path.dirname(os.__file__), name) for name in ("asyncio", "contextlib", "importlib", "runpy")
)


def blame(error: BaseException, step_id: int) -> None:
    """Note the step that an exception came out of, so that it is tried again if the exception escapes."""
    vars(error)[_STEP] = step_id


def blamed(error: BaseException) -> int | None:
    return vars(error).get(_STEP)


def describe_error(error: BaseException) -> dict[str, Any]:
    """The `error` of an event."""
    trace = user_frames(error)
    first = next(iter(getattr(error, "exceptions", ())), None)
    if isinstance(first, BaseException):  # A group's own frames end at the join.
        trace += user_frames(first)
    return {
        "type": type(error).__name__,
        "code": error.code if isinstance(error, SegueError) else None,
        "message": _exit_message(error) if isinstance(error, SystemExit) else str(error),
        "trace": trace,
    }


def chosen_exit_code(error: BaseException | None) -> int | None:
    """A flow's own verdict for a CI job. Never 0, as a library may call `sys.exit(0)` with the work undone."""
    code = error.code if isinstance(error, SystemExit) else None
    return code if isinstance(code, int) and 0 < code < 256 else None


def _exit_message(error: SystemExit) -> str:
    return f"The flow called sys.exit({error.code!r})" + ("" if error.code else ". To complete a run, return.")


def user_frames(error: BaseException) -> list[dict[str, Any]]:
    import traceback

    frames = [
        {"file": frame.filename, "line": frame.lineno, "function": frame.name, "text": frame.line or ""}
        for frame in traceback.extract_tb(error.__traceback__, limit=-100)
        if not frame.filename.startswith((source.SEGUE, "<frozen", *_PLUMBING))
    ]
    return frames + list(vars(error).get(_TRACE, ()))


def record_error(error: BaseException) -> str:
    return dumps(_pack_error(error) | {"trace": user_frames(error)})


def rebuild_error(text: str) -> BaseException:
    """The recorded exception, as the same type. Raises `LookupError` if the flow no longer has that type."""
    packed = loads(text)
    error = _unpack_error(packed)
    vars(error)[_TRACE] = packed["trace"]
    return error


def _pack_error(error: BaseException) -> dict[str, Any]:
    kind = type(error)
    made_from = error.args
    with contextlib.suppress(Exception):  # OSError and others keep more than `args`, and say so here.
        made_from = error.__reduce__()[1]  # type: ignore[assignment]
    return {
        "type": [kind.__module__, kind.__qualname__],
        "message": str(error),
        "made_from": _pack(list(made_from)),
        "args": _pack(list(error.args)),
        "state": {name: _pack(value) for name, value in vars(error).items() if name not in (_STEP, _TRACE)},
    }


def _unpack_error(packed: dict[str, Any]) -> BaseException:
    kind: type[BaseException] = _find_type(packed["type"][0], packed["type"][1], BaseException)
    state = {name: _unpack(value) for name, value in packed["state"].items()}

    def construct() -> BaseException:
        return kind(*_unpack(packed["made_from"]))

    def allocate() -> BaseException:  # For a class whose `__init__` takes something other than its `args`.
        error = kind.__new__(kind)
        error.args = tuple(_unpack(packed["args"]))
        return error

    def imitate() -> BaseException:  # For one whose message needs state that could not be kept.
        words = {"__str__": lambda _: packed["message"], "__module__": kind.__module__}
        error: BaseException = kind.__new__(type(kind.__name__, (kind,), words))
        return error

    for make in (construct, allocate, imitate):
        with contextlib.suppress(Exception):
            error = make()
            vars(error).update(state)
            if str(error) == packed["message"]:
                return error
    if kind.__name__ == "ValidationError" and hasattr(kind, "from_exception_data"):
        return _validation_error(kind, packed["message"])
    raise LookupError(f"{kind.__name__} cannot be rebuilt")


def _validation_error(kind: Any, message: str) -> BaseException:
    """Pydantic's error can be neither constructed nor subclassed in the usual way."""
    from pydantic_core import PydanticCustomError

    problem = {"type": PydanticCustomError("replayed", "{message}", {"message": message}), "input": None}
    error: BaseException = kind.from_exception_data("a recorded step", [problem])
    return error


def _find_type(module: str, name: str, base: type) -> Any:
    def candidates() -> list[type]:
        return [kind for kind in _subclasses(base) if kind.__qualname__ == name]

    if base is BaseException and module.startswith("segue.") and hasattr(sys.modules["segue"], name):
        return getattr(sys.modules["segue"], name)  # Wherever this release keeps it.
    if module != "__main__" and not any(kind.__module__ == module for kind in candidates()):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    # A script is `__main__` in one attempt and a module in the next. Of reloaded classes, the newest counts.
    exact = [kind for kind in candidates() if kind.__module__ == module]
    renamed = [kind for kind in candidates() if "__main__" in (module, kind.__module__)]
    if not (exact or renamed):
        raise LookupError(f"the type {name} is gone")
    return (exact or renamed)[-1]


def _subclasses(kind: type) -> Iterator[type]:
    yield kind
    below: list[type] = type.__subclasses__(kind)
    for each in below:
        yield from _subclasses(each)


def _pack(value: Any, depth: int = 0) -> Any:
    """An exception's attributes have no annotations, so common types say what they are."""
    if type(value) in SCALARS or isinstance(value, str):
        return value
    if depth < 20:
        if isinstance(value, list):
            return [_pack(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {"dict": _pack([list(pair) for pair in value.items()], depth + 1)}
        for kind in (tuple, set, frozenset):
            if isinstance(value, kind):
                return {kind.__name__: _pack(list(value), depth + 1)}
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    if isinstance(value, enum.Enum):
        return {"object": [type(value).__module__, type(value).__qualname__, value.name]}
    if depth < 20 and (fields := _declared_fields(type(value))):
        state = {name: _pack(getattr(value, name, None), depth + 1) for name in fields}
        return {"object": [type(value).__module__, type(value).__qualname__, state]}
    if isinstance(value, PurePath):
        return {"path": str(value)}
    if (
        isinstance(value, BaseException)
        and depth < 3
        and not any(isinstance(v, BaseException) for v in vars(value).values())
    ):
        return {"error": _pack_error(value)}
    return repr(value)


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag == "error":
        return _unpack_error(content)
    if tag == "object":
        return _unpack_object(*content)
    makers: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset, "path": Path}
    return content.encode("latin-1") if tag == "bytes" else makers[tag](_unpack(content))


def _declared_fields(kind: type) -> list[str]:
    return list(getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", ()))


def _unpack_object(module: str, name: str, state: Any) -> Any:
    kind: Any = _find_type(module, name, enum.Enum if isinstance(state, str) else object)
    if isinstance(state, str):
        return kind[state]
    fields = {name: _unpack(state[name]) for name in _declared_fields(kind)}
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**fields)
    made = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


class Handlers:
    """Remembers which steps ran inside `except` and `finally` blocks, and for which exception."""

    def __init__(self) -> None:
        self._steps: dict[int, tuple[BaseException, list[int]]] = {}
        self._costly: set[int] = set()

    def ran(self, step_id: int, costly: bool, error: BaseException | None) -> None:
        while error is not None:
            self._steps.setdefault(id(error), (error, []))[1].append(step_id)
            if costly:
                self._costly.add(id(error))
            error = error.__context__

    def escape(self, error: BaseException) -> dict[str, list[int]]:
        """The steps whose failure this is, and those that ran only because it was on its way out."""
        failed, cleanup, seen, errors = [], [], set(), [(error, True)]
        for each, unhandled in errors:
            if id(each) in seen:
                continue
            seen.add(id(each))
            if unhandled:  # What an `except` did before it raised another error is work like any other.
                cleanup += self._steps.get(id(each), (each, []))[1]
            errors += [(one, unhandled) for one in getattr(each, "exceptions", ()) if isinstance(one, BaseException)]
            if step_id := blamed(each):
                failed.append(step_id)
            elif each.__cause__:
                errors.append((each.__cause__, False))
            elif each.__context__ and id(each.__context__) not in self._costly:
                # A handler that did real work before it broke has handled its exception.
                errors.append((each.__context__, False))
        return {"failed": failed, "cleanup": [step_id for step_id in cleanup if step_id not in failed]}
