"""Trees as plain data for the cache.

The format is a checksum and then JSON with one column for each field of each class. Nodes are
numbered in the order of the columns and referred to by number; 0 is None. So loading needs no
recursion and runs very little Python code.
"""

from __future__ import annotations

import json
import zlib
from collections import deque
from dataclasses import fields
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from typing import Any

from mxlint.source.deep import without_collector
from mxlint.source.tree import CHILD_FIELDS, Module, Node

_PLAIN_TYPES: dict[object, set[type]] = {
    "int": {int},
    "bool": {bool},
    "str": {str},
    "str | None": {str, type(None)},
    "list[str]": {list},
    "object": {int, float, bool, str, type(None), list},
}
_FIELDS: dict[type[Node], list[tuple[str, str]]] = {
    kind: [(field.name, str(field.type)) for field in fields(kind)[1:]] for kind in CHILD_FIELDS
}
_LAYOUT = zlib.crc32(repr(_FIELDS).encode())


def dump(module: Module) -> bytes:
    groups: dict[type[Node], list[Node]] = {kind: [] for kind in _FIELDS}
    pending = list(module.body)
    for node in pending:
        groups[type(node)].append(node)
        for name in CHILD_FIELDS[type(node)]:
            value = getattr(node, name)
            if type(value) is list:
                pending += value
            elif value is not None:
                pending.append(value)
    numbers = {node: n for n, node in enumerate(chain([None], *groups.values()))}
    tables = [
        [
            _encode(list(map(attrgetter(name), nodes)), annotation, numbers)
            for name, annotation in _FIELDS[kind]
        ]
        for kind, nodes in groups.items()
    ]
    traits = [module.is_notebook, module.cell_starts, module.is_python2]
    content = [traits, [numbers[node] for node in module.body], tables]
    # `...` is the only value that JSON lacks; it is written as an empty list.
    encoded = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=lambda _: [])
    payload = encoded.encode(errors="surrogatepass")
    return _checksum(payload, module.text) + payload


def load(data: bytes, path: str, text: str) -> Module:
    """Raises ValueError if `data` is damaged, or was made from another text or tree layout."""
    payload = data[4:]
    if data[:4] != _checksum(payload, text):
        raise ValueError("the stored tree does not match its checksum")
    try:
        traits, body, tables = json.loads(payload.decode(errors="surrogatepass"))
        is_notebook, cell_starts, is_python2 = traits
        module = Module(path, text, [], bool(is_notebook), tuple(cell_starts), bool(is_python2))
        with without_collector():
            _build(module, body, tables)
    except (TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"the stored tree is malformed: {error}") from None
    return module


def _checksum(payload: bytes, text: str) -> bytes:
    of_text = zlib.crc32(text.encode(errors="surrogatepass"), _LAYOUT)
    return zlib.crc32(payload, of_text).to_bytes(4, "big")


def _encode(values: list[Any], annotation: str, numbers: dict[Node | None, int]) -> list[Any]:
    """One field's column: plain values, node numbers, or for lists [lengths, all their numbers]."""
    if annotation in _PLAIN_TYPES:
        return values
    if annotation.startswith("list"):
        return [list(map(len, values)), list(map(numbers.get, chain.from_iterable(values)))]
    return list(map(numbers.get, values))


def _build(module: Module, body: list[int], tables: list[list[Any]]) -> None:
    groups = [
        list(map(object.__new__, repeat(kind, len(table[0]))))
        for kind, table in zip(_FIELDS, tables, strict=True)
    ]
    everything: list[Any] = list(chain([None], *groups))
    used: list[int] = []

    def nodes_at(numbers: list[int], optional: bool = False) -> list[Any]:
        if min(numbers, default=1) < (0 if optional else 1):
            raise ValueError("the stored tree lacks a node")
        used.extend(filter(None, numbers))
        return list(map(everything.__getitem__, numbers))

    for (kind, columns), nodes, table in zip(_FIELDS.items(), groups, tables, strict=True):
        _assign(kind, "module", nodes, [module] * len(nodes))
        for (name, annotation), column in zip(columns, table, strict=True):
            if annotation in _PLAIN_TYPES:
                values = _plain(column, annotation)
            elif annotation.startswith("list"):
                items = nodes_at(column[1])
                values = [items[a:b] for a, b in pairwise(accumulate(column[0], initial=0))]
            else:
                values = nodes_at(column, optional=annotation.endswith("None"))
            _assign(kind, name, nodes, values)
    module.body = nodes_at(body)
    # With one parent each, the nodes form a tree: no walk can loop.
    if len(set(used)) != len(used):
        raise ValueError("the stored tree uses a node twice")


def _plain(column: list[Any], annotation: str) -> list[Any]:
    if not set(map(type, column)) <= _PLAIN_TYPES[annotation]:
        raise ValueError(f"the stored tree has a value that is no {annotation}")
    if annotation == "object":
        return [... if type(value) is list else value for value in column]
    return column


def _assign(kind: type[Node], name: str, nodes: list[Any], values: list[Any]) -> None:
    if len(values) != len(nodes):
        raise ValueError("the stored tree has columns of different lengths")
    # The same as `setattr` on each node, but the loop runs in C.
    deque(map(getattr(kind, name).__set__, nodes, values), maxlen=0)
