"""Rows by name, from the files in `tables/`.

A table has one row a line: a name, then `field=value` or `flag` for each field that differs from
its default, all separated by tabs. A table is read, and a line parsed, when it is first needed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from mxlint.knowledge.rows import BOTH, Layer, Row, StockLayer, words

TABLES = Path(__file__).with_name("tables")
_GET_MODEL = "mxnet.gluon.model_zoo.vision.get_model"


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _versions(text: str) -> frozenset[int]:
    return frozenset(map(int, text.split()))


def _options(text: str) -> tuple[tuple[int, str], ...]:
    """Parse "1:a 2:b" into ((1, "a"), (2, "b")): a major version and an option's name."""
    return tuple((int(each[0]), each[2:]) for each in text.split())


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(words("parameters parameters_2 symbolic_parameters writes options"), _names),
    **dict.fromkeys(words("versions waits traces is_hybrid needs_states"), _versions),
    **dict.fromkeys(words("agrees trains_wrongly"), _versions),
    "default_axis": int,
    "untraceable_options": _options,
}


@cache
def table(name: str) -> dict[str, str]:
    """Read a table: each row's name, with the rest of its line still unparsed."""
    lines = (TABLES / f"{name}.tsv").read_text("utf-8").splitlines()
    return dict(line.partition("\t")[::2] for line in lines if not line.startswith("#"))


def _fields(line: str) -> dict[str, Any]:
    parts = (field.partition("=") for field in line.split("\t") if field)
    return {key: _PARSERS.get(key, str)(value) if sign else True for key, sign, value in parts}


def _row(table_name: str, name: str) -> Row | None:
    line = table(table_name).get(name)
    return None if line is None else Row(name, **_fields(line))


@cache
def function(name: str) -> Row | None:
    """The row for a canonical name such as "mxnet.nd.relu", "builtins.len" or "numpy.mean"."""
    if name.startswith("mxnet."):
        return _row("operators", name) or _row("objects", name)
    return _row("python", name)


@cache
def method(kind: str, name: str) -> Row | None:
    """A method or attribute of one kind of object.

    MXNet's kinds are "nd", "np", "block", "parameter", "parameters" and "trainer". Python's are
    "list", "dict", "set", "tuple", "str" and "numpy".
    """
    key = f"{kind}:{name}"
    row = _row("operators", key) if kind in ("nd", "np") else None
    return row or _row("objects", key) or _row("python", key)


@cache
def layer(name: str, model: object = None) -> Layer | None:
    """The row for a block's class or factory. For `get_model`, give the model's name too."""
    if name.endswith(".get_model") and isinstance(model, str):
        name = f"{name}:{model.lower()}"
    elif name == _GET_MODEL:
        return _any_model()
    mxnet_table = "nets" if name.startswith("mxnet.gluon.model_zoo.") else "layers"
    line = table(mxnet_table if name.startswith("mxnet.") else "toolkits").get(name)
    return None if line is None else Layer(name, **_fields(line))


@cache
def stock_layer(name: str) -> StockLayer | None:
    line = table("pairs").get(name)
    return None if line is None else StockLayer(name, **_fields(line))


def _any_model() -> Layer:
    """A row with what is true of every net that MXNet's own `get_model` can return."""
    names = (name for name in table("nets") if name.startswith(f"{_GET_MODEL}:"))
    nets = [Layer(name, **_fields(table("nets")[name])) for name in names]
    return Layer(
        _GET_MODEL,
        parameters=("name",),
        is_hybrid=BOTH.intersection(*(each.is_hybrid for each in nets)),
        traces=BOTH.intersection(*(each.traces for each in nets)),
        row_wise=all(each.row_wise for each in nets),
        has_running_statistics=any(each.has_running_statistics for each in nets),
        is_random=any(each.is_random for each in nets),
    )


def parent_of(name: str) -> str:
    """The name one level up: "a.b(key)" gives "a.b", "a.b" gives "a", and "a" gives ""."""
    return name.partition("(")[0] if "(" in name else name.rpartition(".")[0]


def only_in(name: str) -> int | None:
    """The one major version of MXNet that has this, or None if both do or it is not known.

    `name` is a canonical name ("mxnet.mod.Module"), a method ("block:name_scope") or a keyword of
    either ("mxnet.gluon.nn.Dense(prefix)").
    """
    versions = table("versions")
    while name and name not in versions:
        name = parent_of(name)
    return int(versions[name]) if name else None
