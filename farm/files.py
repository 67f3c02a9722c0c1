"""Reads the files that users write. Each error names the file, the place and the cause."""

import json
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from farm.errors import UsageError
from property_tests.case import Case, CaseError
from property_tests.schema import check_runnable, explain

M = TypeVar("M", bound=BaseModel)


def read_text(path: Path) -> str:
    try:
        if path.is_char_device():  # such as a link to /dev/zero, which never ends
            raise UsageError(f"{path}: a device, not a file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def read_toml(path: Path, model: type[M], known_keys: Iterable[str]) -> M:
    try:
        return model.model_validate(tomllib.loads(read_text(path)))
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error, known_keys)}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def read_cases(path: Path) -> Iterator[Case]:
    """JSON objects, or lists of them, one after the other: on one line each or on many."""
    text, decoder = read_text(path), json.JSONDecoder(object_pairs_hook=_without_repeats)
    end, line, start = 0, 1, 0
    if not text.strip():
        raise UsageError(f"{path}: holds no case")
    while (next_start := json.decoder.WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[attr-defined]
        line, start = line + text.count("\n", start, next_start), next_start
        try:
            data, end = decoder.raw_decode(text, start)
            cases = [Case.from_dict(item) for item in (data if isinstance(data, list) and data else [data])]
            for case in cases:
                check_runnable(case)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        yield from cases


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result: dict[str, object] = {}
    for key, value in pairs:
        if key in result:
            raise CaseError(f"{key}: given twice")
        result[key] = value
    return result
