"""Validates JSON values against types of the providers' official SDKs.

Reads a list of `[type name, value]` pairs from stdin, and prints a list with an error or null for each.
An unknown field is an error. A request must have its required fields; a mock's event may omit them.
"""

import json
import sys
from collections.abc import Iterable, Mapping
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from anthropic.types import RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict


class GeminiRequest(BaseModel):
    """The SDK has no type for the REST body, which consists of these."""

    systemInstruction: genai.Content
    contents: list[genai.Content]
    tools: list[genai.Tool]
    generationConfig: genai.GenerationConfig


TYPES: dict[str, Any] = {
    "openai request": CompletionCreateParamsStreaming,
    "openai-responses request": ResponseCreateParamsStreaming,
    "openai-responses event": ResponseStreamEvent,
    "anthropic request": MessageCreateParamsStreaming,
    "anthropic event": RawMessageStreamEvent,
    "gemini request": GeminiRequest,
    "gemini event": genai.GenerateContentResponse,
}


def find_first(errors: Iterable[str | None]) -> str | None:
    return next((error for error in errors if error), None)


def find_error(expected: Any, value: Any, path: str) -> str | None:
    origin, arguments = get_origin(expected), get_args(expected)
    mismatch = f"{path}: {value!r} is not {expected}"[:300]
    if expected in (Any, object):
        return None
    if origin in (Annotated, Required):
        return find_error(arguments[0], value, path)
    if origin in (Union, UnionType):
        errors = [find_error(branch, value, path) for branch in arguments]
        return max(map(str, errors), key=lambda error: error.index(":")) if all(errors) else None
    if origin is Literal:
        return None if value in arguments else mismatch
    if origin and issubclass(origin, Mapping):
        return None if isinstance(value, dict) else mismatch
    if origin:
        if not isinstance(value, list):
            return mismatch
        return find_first(find_error(arguments[0], item, f"{path}[{index}]") for index, item in enumerate(value))
    if is_typeddict(expected) or issubclass(expected, BaseModel):
        return find_object_error(expected, value, path) if isinstance(value, dict) else mismatch
    if issubclass(expected, Enum):
        return None if value in [member.value for member in expected] else mismatch
    return None if isinstance(value, {float: (int, float), bytes: str}.get(expected, expected)) else mismatch


def find_object_error(expected: Any, value: dict[str, Any], path: str) -> str | None:
    if is_typeddict(expected):
        fields = get_type_hints(expected, include_extras=True)
    else:
        expected.model_rebuild()
        fields = {field.alias or name: field.annotation for name, field in expected.model_fields.items()}
    missing = [name for name, field in fields.items() if get_origin(field) is Required and name not in value]
    if missing:
        return f"{path}: {missing} are missing"
    return find_first(
        find_error(fields[name], item, f"{path}.{name}") if name in fields else f"{path}.{name}: unknown field"
        for name, item in value.items()
    )


print(json.dumps([find_error(TYPES[name], value, name) for name, value in json.load(sys.stdin)]))
