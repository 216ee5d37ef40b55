"""The kinds of value that the configuration is made of. Each error says what to write instead."""

import difflib
import ipaddress
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo
from pydantic import model_validator as _model_validator

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Problem(ValueError):
    """A mistake at `key`, which is relative to the section that raises it."""

    def __init__(self, message: str, *key: str | int) -> None:
        super().__init__(message)
        self.key = key


def suggestion(word: str, choices: Iterable[str], listed_up_to: int = 16) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'did you mean "{by_lower[close[0]]}"?'
    return f"use one of: {', '.join(by_lower.values())}" if len(by_lower) <= listed_up_to else "check its spelling"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, validate_default=True)

    @_model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: Any) -> Any:
        if isinstance(written, dict):
            for key in written:
                if key not in cls.model_fields:
                    spacing = "put a space after the colon" if ":" in str(key) else ""
                    raise Problem(f"unknown key; {spacing or suggestion(str(key), cls.model_fields)}", str(key))
                if written[key] is None:  # `to:` or `tls:` with its lines commented out must not mean the default
                    raise Problem("has no value; give one, or remove the key", key)
        return {} if written is None else written


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title):
        raise ValueError(f'"{title}" is not an AE title; use 1 to 16 ASCII characters and no backslash')
    return title


def _name(name: str) -> str:
    if not re.fullmatch(r"\w[\w. -]{0,63}", name):
        raise ValueError(f'"{name}" cannot be a name; use up to 64 letters, digits, spaces, ".", "-" and "_"')
    return name


def _host(host: str) -> str:
    if not re.fullmatch(r"([A-Za-z0-9_-]{1,63}\.)*[A-Za-z0-9_-]{1,63}\.?", host):
        try:
            ipaddress.ip_address(host)
        except ValueError:
            raise ValueError(f'"{host}" is not a host; write a name or an IP address alone, with no port') from None
    return host


def _network(written: object) -> Network:
    if isinstance(written, ipaddress.IPv4Network | ipaddress.IPv6Network):
        return written
    try:
        return ipaddress.ip_network(written.strip() if isinstance(written, str) else "")
    except ValueError:
        raise ValueError("write an IP address or a network, such as 192.0.2.7 or 192.0.2.0/24") from None


def _path(written: object, info: ValidationInfo) -> Path:
    if not isinstance(written, str | Path) or not str(written).strip() or "\0" in str(written):
        raise ValueError("write a path")
    try:
        path = Path(str(written).strip()).expanduser()
    except RuntimeError:
        raise ValueError(f'"{written}" names a home folder that does not exist') from None
    return Path((info.context or {}).get("folder", ""), path).absolute()


def one_or_many(written: object) -> object:
    return [written] if isinstance(written, str | dict) else written


def _lower(written: object) -> object:
    return written.strip().lower() if isinstance(written, str) else written


AnyCase = BeforeValidator(_lower)
AETitle = Annotated[str, AfterValidator(_ae_title)]
Name = Annotated[str, AfterValidator(_name)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]
FilePath = Annotated[Path, PlainValidator(_path)]
Networks = Annotated[tuple[Annotated[Network, PlainValidator(_network)], ...], BeforeValidator(one_or_many)]
