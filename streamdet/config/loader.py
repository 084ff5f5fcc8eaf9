"""Loads settings from a TOML file, environment variables and `--set`, in increasing precedence."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import platformdirs

from streamdet.config.credentials import mask_credentials
from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.encoding import detect_encoding
from streamdet.errors import SettingsError

ENVIRONMENT_PREFIX = "STREAMDET_"
_PATH_KEYS = (
    "dir",
    "secret_key",
    "server_key",
    "allowed_keys",
    "token_file",
    "credentials_file",
    "ca_file",
    "cert_file",
    "key_file",
)
_ARRAY_SECTIONS = ("input", "stream")
_FREE_FORM_TABLES = ("queries",)  # The user chooses their keys, which may equal one of _PATH_KEYS.


def load_settings(path: str | None, overrides: Sequence[str] = ()) -> Settings:
    """`overrides` are the `section.key=value` arguments of `--set`."""
    path = path or os.environ.get(f"{ENVIRONMENT_PREFIX}CONFIG")
    document = _read_toml(Path(path)) if path else {}
    for variable, raw_value in sorted(os.environ.items()):
        section, _, key = variable.removeprefix(ENVIRONMENT_PREFIX).lower().partition("_")
        # Other variables are ignored: Kubernetes sets STREAMDET_PORT for a service of that name.
        if variable.startswith(ENVIRONMENT_PREFIX) and section in Settings.__struct_fields__ and key:
            nested_keys = re.sub(r"^(\d+)_+", r"\1__", key.lstrip("_")).split("__")
            _set_value(document, [section, *nested_keys], raw_value)
    for override in overrides:
        dotted_key, equals_sign, raw_value = override.partition("=")
        if not equals_sign or "." not in dotted_key:
            raise SettingsError(f"--set expects section.key=value; got {mask_credentials(override)!r}")
        keys = re.sub(r"\[(\d+)\]", r".\1", dotted_key.strip()).split(".")
        _set_value(document, keys, raw_value.strip())
    settings = parse_section(document, Settings)
    settings.validate_streams_and_endpoints()
    return settings


def get_state_directory(settings: Settings) -> Path:
    """Return `state.dir`, else systemd's STATE_DIRECTORY, else the user's state directory."""
    directory = settings.state.dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0]
    return Path(directory or platformdirs.user_state_dir("streamdet")).expanduser().absolute()


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        document = tomllib.loads(data.decode(detect_encoding(data), errors="replace"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        line = mask_credentials(error.doc.split("\n")[error.lineno - 1].strip())
        raise SettingsError(f"{path}: invalid TOML: {error}: {line!r:.120}") from None
    for section in _ARRAY_SECTIONS:
        if isinstance(document.get(section), dict):
            raise SettingsError(
                f"{path}: {section} is an array of tables; write [[{section}]] with two brackets"
            )
    normalized: dict[str, Any] = _normalize_strings(document, path.absolute().parent, parent_key="")
    return normalized


def _normalize_strings(node: Any, base_directory: Path, parent_key: str) -> Any:
    """Make the values of _PATH_KEYS absolute. Compose the accents of other text, as the file readers do."""
    if isinstance(node, dict) and parent_key not in _FREE_FORM_TABLES:
        return {normalize("NFC", key): _normalize_strings(node[key], base_directory, key) for key in node}
    if isinstance(node, list):
        return [_normalize_strings(item, base_directory, parent_key) for item in node]
    if isinstance(node, str):
        is_path = parent_key in _PATH_KEYS
        return str(base_directory / Path(node).expanduser()) if is_path else normalize("NFC", node)
    return node


def _set_value(document: dict[str, Any], keys: list[str], raw_value: str) -> None:
    """Set a nested key. `raw_value` is a TOML value if it parses as one, and a string otherwise."""
    try:
        value = tomllib.loads(f"value = {raw_value}")["value"]
    except tomllib.TOMLDecodeError:
        value = raw_value
    section, *nested_keys = keys
    table = document.setdefault(section, [{}] if section in _ARRAY_SECTIONS else {})
    if section in _ARRAY_SECTIONS and isinstance(table, list):
        index = int(nested_keys.pop(0)) if len(nested_keys) > 1 and nested_keys[0].isdigit() else 0
        if index == len(table):
            table.append({})
        table = table[index] if index < len(table) else None
    for key in nested_keys[:-1]:
        table = table.setdefault(key, {}) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        raise SettingsError(f"cannot set {'.'.join(keys)}: its parent is not a table")
    table[nested_keys[-1]] = value
