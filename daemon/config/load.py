"""Reading config.yaml, and saying what is wrong with it: the file, the key and the fix."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from .. import MB
from .fields import Problem, suggestion
from .schema import Config

MAX_CONFIG_BYTES = MB
_FIXES = {
    "missing": "missing; add it",
    "too_short": "is empty; give at least one entry",
    "string_type": "write a single value; put it in quotes if it holds brackets or braces",
    **dict.fromkeys(("model_type", "dict_type"), "write keys with values under it, each as `key: value`"),
    **dict.fromkeys(("tuple_type", "list_type"), 'write a list, with "- " before each entry'),
    **dict.fromkeys(("int_parsing", "int_type", "int_parsing_size"), "write a whole number"),
    **dict.fromkeys(("float_parsing", "float_type"), "write a number, with no unit"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "write true or false"),
}


class ConfigError(Exception):
    """One line for each mistake."""


class TextLoader(yaml.SafeLoader):
    """Leaves every value as the text that was typed, so `NO`, `0123` and `1.20` survive. The schema gives types."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^$"), [""])
TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def load_config(path: Path, check_databases: bool = True) -> Config:
    """A command that routes and filters nothing need not wait for the patch databases, or insist on a last rule."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}; name the configuration file with --config") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{path}: larger than {MAX_CONFIG_BYTES // MB} MB; is it the configuration file?")
    try:
        written = yaml.load(content, TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{path}: {line}{error.problem}; {_syntax_fix(error, content)}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: byte {error.position}: not text; save the file as UTF-8") from None
    except (RecursionError, ValueError, LookupError, AttributeError):
        raise ConfigError(f"{path}: nested too deeply, or a value does not fit its !! tag; simplify it") from None
    try:
        return Config.model_validate(
            written, context={"folder": path.absolute().parent, "check_databases": check_databases}
        )
    except ValidationError as error:
        # A list whose only entry is wrong is also reported as empty, which would mislead.
        details = [entry for entry in error.errors() if entry["type"] != "too_short" or not entry["input"]]
        raise ConfigError("\n".join(f"{path}: {_explain(entry)}" for entry in details[:20])) from None


def _syntax_fix(error: yaml.MarkedYAMLError, content: bytes) -> str:
    words = f"{error.context} {error.problem}"
    if "twice" in words:
        return "keep one"
    if "\\t" in words:
        return "use spaces, not tabs"
    if "alias" in words:
        return 'put a value that starts with * in quotes, as in "*chest*"'
    if "escape" in words:
        return "put a value with backslashes in single quotes"
    if "'`'" in words:
        return "remove the ``` lines that were copied with it"
    if "\N{NO-BREAK SPACE}".encode() in content:
        return "the file has no-break spaces, as text copied from a web page does; replace them with plain ones"
    return "check the indentation, brackets and quotes there"


def _explain(error: ErrorDetails) -> str:
    key, context, written = error["loc"], error.get("ctx", {}), error["input"]
    cause = context.get("error")
    if isinstance(cause, Problem):
        key += cause.key
    if cause:
        message = str(cause)
    elif written is None:
        message = "has no value; give one or remove the key"
    elif error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        message = f"not one of the choices; {suggestion(written if isinstance(written, str) else '', choices)}"
    else:
        message = _FIXES.get(error["type"], error["msg"].replace("Input should", "must"))
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key if part != "[key]")
    return f"{name.lstrip('.') or 'the top level'}: {message}"
