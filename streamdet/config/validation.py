"""Conversion of plain data to settings, with errors that name the offending key."""

import difflib
from types import UnionType
from typing import Annotated, Any, Literal, TypeAliasType, get_args, get_origin

import msgspec
from msgspec import Struct

from streamdet.config.credentials import mask_credentials
from streamdet.errors import SettingsError


class SettingsSection(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Base class of the settings sections. `__post_init__` may raise ValueError to reject a combination."""


def parse_section[Section](data: Any, section_type: type[Section], path: str = "") -> Section:
    """Convert `data` to `section_type`. Enumerated values are case-insensitive.

    Raises SettingsError with the dotted key of the first invalid value, prefixed with `path`.
    """
    try:
        return msgspec.convert(data, section_type, strict=False)
    except msgspec.ValidationError:
        # Walking the schema is much slower, so it runs only to normalize a value or to locate an error.
        section: Section = _convert_value(data, section_type, path)
        return section


def _convert_value(value: Any, annotation: Any, path: str) -> Any:
    """Convert the innermost values first, so that an error is raised with the full `path`."""
    for member_type in _get_member_types(annotation):
        origin = get_origin(member_type)
        arguments = get_args(member_type)
        if msgspec.inspect.is_struct_type(member_type) and isinstance(value, dict):
            return _convert_struct(value, member_type, path)
        if origin is dict and isinstance(value, dict):
            value = {key: _convert_value(item, arguments[1], f"{path}.{key}") for key, item in value.items()}
        elif origin is tuple and arguments[-1] is Ellipsis and isinstance(value, list | tuple):
            value = [_convert_value(item, arguments[0], f"{path}[{i}]") for i, item in enumerate(value)]
        elif origin is Literal and value is not None:
            value = _match_choice(value, arguments, path)
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        shown_value = mask_credentials(repr(value))
        raise SettingsError(f"{path or 'settings'}: invalid value {shown_value:.80}. {error}") from None


def _convert_struct(table: dict[str, Any], struct_type: type[Struct], path: str) -> Struct:
    fields = {field.name: field for field in msgspec.structs.fields(struct_type)}
    key_prefix = f"{path}." if path else ""
    for key in table:
        if key not in fields:
            [closest_key] = difflib.get_close_matches(str(key).lower(), fields, n=1, cutoff=0)
            raise SettingsError(f"unknown setting {f'{key_prefix}{key}'!r}; did you mean {closest_key!r}?")
    for key, field in fields.items():
        if field.required and key not in table:
            raise SettingsError(f"the setting {key_prefix + key!r} is required")
    values = {key: _convert_value(value, fields[key].type, key_prefix + key) for key, value in table.items()}
    try:
        return struct_type(**values)
    except ValueError as error:
        raise SettingsError(f"{path}: {error}" if path else str(error)) from None


def _match_choice(value: Any, choices: tuple[Any, ...], path: str) -> Any:
    for choice in choices:
        if str(choice).casefold() == str(value).strip().casefold():
            return choice
    raise SettingsError(f"{path}: {value!r:.80} is not one of {', '.join(map(repr, choices))}")


def _get_member_types(annotation: Any) -> list[Any]:
    """Return the members of a union, or the type itself, without aliases and `Annotated` metadata."""
    if isinstance(annotation, TypeAliasType):
        return _get_member_types(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return _get_member_types(get_args(annotation)[0])
    if isinstance(annotation, UnionType):
        return [member for argument in get_args(annotation) for member in _get_member_types(argument)]
    return [annotation]
