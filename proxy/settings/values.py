"""The types of the settings' values. Each accepts the forms that people type, such as `32k` or `a,b`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from proxy.dialects.strip_rules import strip_rule

_THOUSANDS = re.compile(r"\d{1,3}(?:[,_ ]\d{3})+")
_KILO = re.compile(r"(\d+)\s*([km])", re.IGNORECASE)
_JSON_LIST = re.compile(r'\s*\[\s*["\]]')  # an IPv6 address opens with a bracket too
_HEADER_TEXT = re.compile(r"[\x20-\x7e]+")
_SECRET_IN_A_QUERY = re.compile(
    r"(?:[\w.-]*(?:auth|key|token|secret|password|signature)[\w.-]*|sig|code)=(\S+)", re.IGNORECASE
)


def _tokens(value: Any) -> Any:
    if isinstance(value, bool | float) or (isinstance(value, str) and "." in value):
        raise ValueError("must be a whole number of tokens, such as 32768 or 32k")
    if isinstance(value, str):
        if kilo := _KILO.fullmatch(value.strip()):
            return int(kilo[1]) << (10 if kilo[2] in "kK" else 20)
        if _THOUSANDS.fullmatch(value.strip()):
            return re.sub(r"\D", "", value)
    return value


def _list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [item for item in value.split(",") if item.strip()]


def _table(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    pairs = [item.partition("=") for item in value.split(",") if item.strip()]
    if not all(name.strip() and item.strip("= ") for name, _, item in pairs):
        raise ValueError("must be written as name=value,name=value")
    return {name: item for name, _, item in pairs}


def _url_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _urls(written: tuple[str, ...]) -> tuple[str, ...]:
    urls = [url for text in written for part in _split_urls(text) if (url := part.strip())]
    if not urls:
        raise ValueError("must hold at least one URL")
    return tuple(dict.fromkeys(map(_url, urls)))


def _split_urls(text: str) -> list[str]:
    """Split a list of URLs at each comma, except for a comma in a URL's query."""
    if _JSON_LIST.match(text):
        return list(map(str, json.loads(text)))
    urls: list[str] = []
    for part in text.split(","):
        if urls and "?" in urls[-1] and part.strip() and ":" not in part:
            urls[-1] += f",{part}"
        else:
            urls.append(part)
    return urls


def _url(value: str) -> str:
    if value.partition("?")[0].count("://") > 1:
        raise ValueError("must have a comma between one URL and the next")
    parts = urlsplit(value if "://" in value else f"http://{value}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in value:
        raise ValueError("must be an http or https URL, such as http://127.0.0.1:8080")
    if "://" not in value and parts.port is None and parts.hostname != "localhost":
        raise ValueError("must start with http:// or https://")
    if parts.username or parts.password:
        raise ValueError("must not hold a password; use api_key or headers")
    return parts.geturl()


def secrets_in(url: str) -> list[str]:
    """Give the values of the fields in a URL's query that are named like keys, such as `token`."""
    return [
        found[1] for field in urlsplit(url).query.split("&") if (found := _SECRET_IN_A_QUERY.fullmatch(field))
    ]


def without_secrets(query: str) -> str:
    return "&".join(field for field in query.split("&") if not _SECRET_IN_A_QUERY.fullmatch(field))


def secret(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not _HEADER_TEXT.fullmatch(text):
        raise ValueError("must be one line of ASCII text")
    return SecretStr(text)


def _folder(value: Any) -> Any:
    """Read "off" as no folder, and refuse "on", so that neither is taken for a folder's name."""
    word = str(value).strip().lower()
    if word in ("true", "yes", "on", "1"):
        raise ValueError("must name a folder, such as ~/elbowroom-record")
    return None if word in ("", "false", "no", "off", "0", "none") else value


def _origin(text: str) -> str:
    if text not in ("*", "null") and not re.fullmatch(r"[\w+.-]+://[^/*\s]+/*", text):
        raise ValueError("must be * or a whole origin with no path, such as http://localhost:3000")
    return text


def _strippable(path: str) -> str:
    strip_rule(path)
    return path


Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Trimmed = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)

Flag = Annotated[bool, Trimmed]
Folder = Annotated[Path | None, BeforeValidator(_folder)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Wait = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Tokens = Annotated[int, BeforeValidator(_tokens), Field(ge=0)]
SomeTokens = Annotated[int, BeforeValidator(_tokens), Field(gt=0)]
Window = Annotated[int, BeforeValidator(_tokens), Field(ge=256)]
Urls = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_url_list), AfterValidator(_urls)]
Secret = Annotated[SecretStr, AfterValidator(secret)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_list)]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], NoDecode, BeforeValidator(_list)]
Params = Annotated[tuple[Annotated[str, AfterValidator(_strippable)], ...], NoDecode, BeforeValidator(_list)]
Table = Annotated[dict[str, str], NoDecode, BeforeValidator(_table)]
SecretTable = Annotated[dict[str, Secret], NoDecode, BeforeValidator(_table)]
