"""Gathering the settings from their sources. Whatever is wrong becomes one line that names the setting."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as SourceError

from proxy.errors import SettingsError
from proxy.settings.schema import RouteSettings, Settings

PREFIX = "ELBOWROOM_"
_OTHER_VARIABLES = {"config", "key"}  # these stand for the flags --config and --key, which are not settings


class _Sources(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True)


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    path = config or Path(os.environ.get(f"{PREFIX}CONFIG", "").strip())
    written = _read_file(path) if path.name else {}
    try:
        given = _merged(written, EnvSettingsSource(_Sources)(), flags)
        settings = Settings.model_validate(given)
    except SourceError as error:
        raise SettingsError(str(error)) from None
    except ValidationError as error:
        raise SettingsError(_described(error.errors()[0])) from None
    _check_variables(settings)
    return settings


def _read_file(path: Path) -> dict[str, Any]:
    try:
        written: dict[str, Any] = _normalised(tomllib.loads(path.expanduser().read_text("utf-8-sig")))
    except OSError as error:
        raise SettingsError(f"config: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"config: {path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"config: {path} is not valid TOML: {error}") from None
    _check_client_names(written.get("client_keys"))
    if isinstance(routes := written.get("routes"), dict):
        written["routes"] = {name.strip().lower(): _normalised(route) for name, route in routes.items()}
    return written


def _check_client_names(keys: Any) -> None:
    """TOML puts a setting that follows [client_keys] into that table, where its value would be a key."""
    for name in keys if isinstance(keys, dict) else ():
        if _as_setting(name) in Settings.model_fields:
            raise SettingsError(f"client_keys.{name}: is a setting; move it above the first table")


def _as_setting(name: str) -> str:
    """Accept a setting's name in any letter case, and with dashes as in its flag."""
    return name.lower().replace("-", "_")


def _normalised(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    normalised: dict[str, Any] = {}
    for written, value in table.items():
        if (name := _as_setting(written.strip())) in normalised:
            raise SettingsError(f"{name}: is set twice")
        normalised[name] = value
    return normalised


def _merged(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the sources, with later ones winning. Tables are merged too, so one route setting can change."""
    merged: dict[str, Any] = {}
    for source in sources:
        for name, value in source.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = _merged(merged[name], value) if both_tables else value
    return merged


def _check_variables(settings: Settings) -> None:
    """Refuse an `ELBOWROOM_*` variable that names no setting, since it is probably misspelt."""
    keys = {route.api_key_env for route in settings.all_routes.values()}
    for variable, value in os.environ.items():
        if variable.upper().startswith(PREFIX) and variable not in keys and value:
            name = variable[len(PREFIX) :].lower().partition("__")[0]
            if name not in Settings.model_fields and name not in _OTHER_VARIABLES:
                known = (PREFIX + known.upper() for known in Settings.model_fields)
                raise SettingsError(f"{variable}: {unknown(variable.upper(), known)}")


def _described(error: ErrorDetails) -> str:
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        last = str(error["loc"][-1])
        if name.startswith("routes.") and last in Settings.model_fields:
            return f"{name}: is not a setting of a route; move it above the first table"
        known = RouteSettings if name.startswith("routes.") else Settings
        return f"{name}: {unknown(last, known.model_fields)}"
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{name}: {reason}" if name else reason


def unknown(name: str, known: Iterable[str]) -> str:
    """Give the message for an unknown setting, with the closest known name."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"no such setting; did you mean {close[0]}?" if close else "no such setting"
