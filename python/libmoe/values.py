"""Turns Python's values into those of the C API."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Union

from . import _native
from .errors import BadInput

PathLike = Union[str, "os.PathLike[str]"]

ALL_VRAM = 2**64 - 1
"""As a budget: what is free, less a reserve for the driver."""

TYPES = {name.lower(): number for number in range(256) if (name := _native.type_name(number))}


def whole(value: int, name: str, least: int = 0, most: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected a whole number") from None
    if not least <= number <= most:
        raise BadInput(f"{name} is {number}; expected {least} to {most}")
    return number


def chosen(choices: Mapping[str, int], value: str, name: str) -> int:
    if str(value).lower() not in choices:
        raise BadInput(f"{name} is {value!r}; expected one of {', '.join(choices)}")
    return choices[value.lower()]


def path_text(path: PathLike) -> str:
    text = os.path.expanduser(os.fspath(path))
    if "\0" in text:
        raise BadInput(f"the path {text!r} has a zero byte")
    return text


def optional_path(path: PathLike | None) -> str | None:
    return None if path is None else path_text(path)
