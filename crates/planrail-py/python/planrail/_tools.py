"""Functions as tools. Pydantic turns their type hints into schemas, and JSON into those types."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, NotRequired, ParamSpec, TypedDict, TypeVar, Unpack, get_args, overload

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    read_only: bool
    """It changes nothing, so it may run without approval, early, in parallel and repeatedly."""
    closed_world: bool
    """It never contacts a URL or host from its arguments."""
    trusted: bool
    """No third party controls its results, so an allowed write may depend on them."""
    name: str
    description: str


@dataclass(frozen=True)
class CallContext:
    """The run that calls a tool. A parameter with this type receives it, and is not part of the tool's schema."""

    run: str
    values: Mapping[str, Any]
    """The run's `context`."""


@dataclass(eq=False)
class Tool(Generic[P, R]):
    """A function that a plan can call. It can still be called directly."""

    function: Callable[P, R]
    options: ToolOptions

    def __post_init__(self) -> None:
        if unknown := self.options.keys() - ToolOptions.__optional_keys__:
            raise TypeError(f"tool() has no option {min(unknown)!r}")
        functools.update_wrapper(self, self.function, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        return replace(self, function=self.function.__get__(instance, owner))


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a plain or async function a tool. It is a write, and requires approval, unless it is `read_only`."""
    return functools.partial(Tool, options=options) if function is None else Tool(function, options)


class ToolAdapter:
    """Exposes a function to the engine: its schemas, and JSON conversion of its arguments and result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        from pydantic import PydanticUserError

        options: ToolOptions = function.options if isinstance(function, Tool) else {}
        self.function = function.function if isinstance(function, Tool) else function
        inner = self.function.func if isinstance(self.function, functools.partial) else self.function
        name = options.get("name") or getattr(inner, "__name__", "")
        if not name or name == "<lambda>":
            raise TypeError(f"{function!r} needs a name: use tool(function, name=...)")
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError(f"the tool `{name}` must return its result, not yield it")
        try:
            input_schema, returns = self._read_hints()
        except (PydanticUserError, NameError, TypeError) as error:
            raise TypeError(f"the tool `{name}` has a signature with no JSON Schema: {error}") from error
        self.spec = {
            "name": name,
            "description": options.get("description", inspect.getdoc(inner) or ""),
            "takes": input_schema,
            "returns": returns or None,
            "takes_context": bool(self._context_parameters),
            **{flag: options.get(flag, False) for flag in ("read_only", "closed_world", "trusted")},
        }

    def call(self, arguments: str, context: str | None) -> Any:
        keywords = self._arguments.validate_json(arguments)
        if context is not None:
            keywords |= dict.fromkeys(self._context_parameters, CallContext(**json.loads(context)))
        return self.function(**keywords)

    def serialize_result(self, result: Any) -> str:
        return self._results.dump_json([result], by_alias=True, warnings=False)[1:-1].decode()

    def _read_hints(self) -> tuple[dict[str, Any], dict[str, Any]]:
        import typing_extensions
        from pydantic import ConfigDict, Field, TypeAdapter

        def resolve_annotation(annotation: Any) -> Any:
            return Any if annotation is inspect.Signature.empty else annotation

        signature = inspect.signature(self.function, eval_str=True)
        bound_arguments = self.function.keywords if isinstance(self.function, functools.partial) else {}
        fields: dict[str, Any] = {}
        self._context_parameters: list[str] = []
        for name, parameter in signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{parameter}` cannot be passed by its name")
            kind, default = resolve_annotation(parameter.annotation), parameter.default
            if name in bound_arguments:
                continue
            if kind is CallContext or CallContext in get_args(kind):
                self._context_parameters.append(name)
            elif default is parameter.empty:
                fields[name] = kind
            elif type(default) is type(Field()):
                fields[name] = Annotated[kind, default]
            elif isinstance(default, str | int | float):
                fields[name] = NotRequired[Annotated[kind, Field(default=default)]]
            else:
                fields[name] = NotRequired[kind]
        create_typed_dict: Any = typing_extensions.TypedDict
        self._arguments: TypeAdapter[dict[str, Any]] = TypeAdapter(create_typed_dict("Arguments", fields))
        # Wrapped in a list, because TypeAdapter rejects `config` for a model. By default NaN would serialize as null.
        returns = resolve_annotation(signature.return_annotation)
        config = ConfigDict(ser_json_inf_nan="constants")
        self._results: TypeAdapter[list[Any]] = TypeAdapter(list[returns], config=config)  # type: ignore[valid-type]
        input_schema = self._arguments.json_schema() | {"additionalProperties": False}
        return input_schema, TypeAdapter(returns).json_schema(mode="serialization")
