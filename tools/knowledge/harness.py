"""What the probes share: recipes, signatures, pending failures and crash isolation."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy

VERSION = int(mx.__version__[0])
Facts = dict[str, Any]
Probe = Callable[[], Iterator[Facts]]
"""It yields what it has found so far. If it then crashes, the last of these stands."""


def recipes(name: str) -> dict[str, list[str]]:
    """The indented lines under each name in a file of recipes."""
    found: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in (Path(__file__).with_name("recipes") / f"{name}.txt").read_text().splitlines():
        if line.startswith(" "):
            lines.append(line.strip())
        elif line and not line.startswith("#"):
            lines = [] if lines else lines
            found.update(dict.fromkeys(line.split(), lines))
    return found


def split_declared(lines: list[str]) -> tuple[list[str], Facts]:
    """The calls, and the facts that lines such as `@effect=write` state outright."""
    stated = (line[1:].partition("=") for line in lines if line.startswith("@"))
    calls = [line for line in lines if not line.startswith("@")]
    return calls, {key: value if sign else True for key, sign, value in stated}


def resolve(name: str, root: Any = mx) -> Any:
    for part in name.split("."):
        root = getattr(root, part, None)
    return root


def parameters(function: Any) -> list[str]:
    """Positional parameters. MXNet's operators end with `name` and `attr`, which are left out."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    names = [
        "*" * (each.kind is each.VAR_POSITIONAL) + each.name
        for each in signature.parameters.values()
        if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and each.name != "self"
    ]
    return names[: names.index("name", 1)] if "name" in names[1:] else names


def use_numpy(is_on: bool) -> None:
    mx.npx.set_np() if is_on else mx.npx.reset_np()


def is_array(value: Any) -> bool:
    return isinstance(value, (mx.nd.NDArray, mx.sym.Symbol))


def leaves(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def same(first: list[Any], second: list[Any], tolerance: float = 1e-4) -> bool:
    return len(first) == len(second) and all(
        a.shape == b.shape
        and a.dtype == b.dtype
        and numpy.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def drain() -> None:
    with contextlib.suppress(Exception):
        mx.nd.waitall()


def poison(array: Any) -> None:
    """Make the array depend on an operator that fails in the engine, so that any wait raises."""
    failing = mx.nd.random.normal(0, -1, shape=(1,)).astype(array.dtype)
    if not array.ndim:
        failing = failing.as_np_ndarray().reshape(()).as_nd_ndarray()
    target = array.as_nd_ndarray()
    mx.nd.broadcast_add(target, failing, out=target)


def meets_poison(call: Callable[[], Any]) -> bool:
    try:
        call()
    except Exception as error:
        return "has to be positive" in str(error)
    finally:
        drain()
    return False


def run_isolated(probes: dict[str, Probe], seconds: int) -> dict[str, Facts]:
    """Run the probes in a forked child, and fork again after each one that kills it."""
    found: dict[str, Facts] = {}
    pending = list(probes)
    while pending:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            with open(writer, "w", buffering=1) as pipe:
                for name in pending:
                    signal.alarm(seconds)
                    print(json.dumps([name, None]), file=pipe)
                    try:
                        for facts in probes[name]():
                            print(json.dumps([name, facts]), file=pipe)
                    except Exception:
                        traceback.print_exc()
                        drain()
            os._exit(0)
        os.close(writer)
        name = pending[0]
        with open(reader) as pipe:
            for name, facts in map(json.loads, pipe):
                if facts is not None:
                    found[name] = facts
        if os.waitpid(child, 0)[1]:
            print(f"{name} crashed on MXNet {mx.__version__}", file=sys.stderr)
        pending = pending[pending.index(name) + 1 :]
    return found
