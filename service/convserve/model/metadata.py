"""What a model's file says about it, such as its classes' names. It is no part of the version."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any

from convserve import checks
from convserve.errors import InvalidArgument, invalid

MAX_BYTES = 1 << 20
Labels = Mapping[int, str]
LabelsLike = Sequence[str] | Mapping[int, str]

GIVEN_LABELS = "convserve.labels"  # its own key, so that registering the file again keeps them
_LABEL_KEYS = (GIVEN_LABELS, "names", "id2label", "labels", "classes", "class_names")


def checked_metadata(given: Mapping[str, str]) -> Mapping[str, str]:
    texts = [*given, *given.values()] if isinstance(given, Mapping) else [None]
    if not all(isinstance(it, str) and _is_unicode(it) for it in texts):
        raise invalid("metadata", given, "a dict of text by text")
    checks.whole("the metadata's size in bytes", _size(given), 0, MAX_BYTES)
    return MappingProxyType(dict(given))


def within_limit(given: Mapping[str, str]) -> dict[str, str]:
    """A file's metadata, less the longest entries if it would not fit."""
    kept, size = set(), 0
    for key in sorted(given, key=lambda key: len(given[key])):
        if (size := size + _size({key: given[key]})) <= MAX_BYTES:
            kept.add(key)
    return {key: value for key, value in given.items() if key in kept}


def literal(text: str) -> Any:
    """JSON, or a value as Python prints it. None for other text."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return parse(text)
    return None


def labels_in(metadata: Mapping[str, str]) -> Labels:
    for key in _LABEL_KEYS:
        with suppress(KeyError, InvalidArgument):
            return checked_labels(literal(metadata[key]))
    return {}


def with_labels(metadata: Mapping[str, str], labels: LabelsLike) -> dict[str, str]:
    return {**metadata, GIVEN_LABELS: json.dumps(checked_labels(labels))}


def checked_labels(given: object) -> dict[int, str]:
    """From a list of names, or a dict between names and numbers, in either direction."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(given, Mapping):
        pairs = [(v, k) if isinstance(v, int) else (k, v) for k, v in given.items()]
    elif isinstance(given, Sequence) and not isinstance(given, str | bytes):
        pairs = list(enumerate(given))
    labels = {}
    for number, name in pairs:
        if isinstance(name, list) and name:  # Keras's ImageNet file has [WordNet id, name]
            name = name[-1]
        if isinstance(number, str) and number.isdecimal() and len(number) < 10:
            number = int(number)
        if isinstance(name, str) and _is_unicode(name):
            labels[checks.whole("a class's number", number, 0)] = str(name)
    if not labels or len(labels) < len(pairs):
        raise invalid("labels", given, "a list of names, or a dict of names by class number")
    return labels


def _size(metadata: Mapping[str, str]) -> int:
    return sum(len(key.encode()) + len(value.encode()) for key, value in metadata.items())


def _is_unicode(text: str) -> bool:
    """False if it has half of a surrogate pair, which protobuf cannot send."""
    return text.encode(errors="replace").decode() == text
