"""Methods of blocks, parameters, trainers and metrics, and other calls that are given arrays."""

from __future__ import annotations

import ast
import contextlib
import io
import pkgutil
import random
from collections.abc import Iterator, Mapping, MappingView
from functools import partial
from typing import Any

import harness
import mxnet as mx
import numpy
from harness import VERSION, Facts, Probe

_RECEIVERS = {
    "block": "net", "parameter": "parameter", "parameters": "parameters", "trainer": "trainer",
    "metric": "metric", "nd": "x", "np": "x", "list": "nested", "dict": "mapping", "set": "members",
    "tuple": "pair", "str": "text", "numpy": "matrix",
}  # fmt: skip
_METRICS = mx.gluon.metric if VERSION == 2 else mx.metric


def _objects(is_numpy: bool, with_net: bool) -> dict[str, Any]:
    """What recipes can name. `nested` and `mapping` hold lists, so that sharing shows."""
    make = mx.np.array if is_numpy else mx.nd.array
    x = make(numpy.arange(12).reshape(4, 3))

    def recorded() -> Any:
        x.attach_grad()
        with mx.autograd.record():
            return x * 2

    found = {
        "x": x, "labels": make([0, 1, 2, 2]), "one": make([0.5]), "recorded": recorded,
        "nested": [[3], [1], [2]], "numbers": [3, 1, 4, 5, 9, 2, 6, 8, 7], "mapping": {"a": [1]},
        "members": {1, 2}, "pair": (1, 2), "text": "a", "matrix": numpy.array([[4.0, 1], [3, 2]]),
        "picture": make(numpy.arange(108).reshape(6, 6, 3)),
        "mx": mx, "numpy": numpy, "metrics": _METRICS,
    }  # fmt: skip
    if with_net:
        net = mx.gluon.nn.HybridSequential(**({"prefix": ""} if VERSION == 1 else {}))
        net.add(mx.gluon.nn.Dense(2, in_units=3))
        net.initialize()
        net.save_parameters("checkpoint")
        with mx.autograd.record():
            loss = net(x)
        loss.backward()
        parameters = net.collect_params()
        found.update(net=net, parameters=parameters, parameter=net[0].weight)
        found.update(trainer=mx.gluon.Trainer(parameters, "adam"), metric=_METRICS.Accuracy())
    return found


def _reachable(value: Any) -> list[Any]:
    """The value and all that it holds, in a fixed order."""
    found: dict[int, Any] = {}
    pending = [value]
    while pending:
        each = pending.pop()
        if id(each) not in found:
            found[id(each)] = each
            if isinstance(each, Mapping):
                pending.extend(each.values())
            elif isinstance(each, (list, tuple, set)) or type(each).__name__ == "deque":
                pending.extend(each)
            elif type(each).__module__.startswith("mxnet") and not harness.is_array(each):
                pending.extend(getattr(each, "__dict__", {}).values())
    return list(found.values())


def _state(value: Any) -> list[str]:
    """The numbers in it. Of an MXNet object, those of its arrays and counters."""
    parts = _reachable(value)
    arrays = [each.asnumpy() for each in parts if isinstance(each, mx.nd.NDArray)]
    if isinstance(value, _METRICS.EvalMetric):
        return [repr(value.num_inst)]
    return [repr(each) for each in arrays] or [repr(value)]


def _shares(result: Any, given: list[Any]) -> bool:
    mutable = (list, dict, set, numpy.ndarray, mx.nd.NDArray)
    inputs = [each for each in _reachable(given)[1:] if isinstance(each, mutable)]
    return any(
        a is b or (type(a) is type(b) is numpy.ndarray and numpy.shares_memory(a, b))
        for a in _reachable(result)
        for b in inputs
    )


def _generators() -> Any:
    state = numpy.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:]


class _Subject:
    def __init__(self, name: str, declared: Facts) -> None:
        self.name = name
        self.kind, _, self.member = name.rpartition(":")
        self.is_mxnet = name.startswith("mxnet.") or self.kind in tuple(_RECEIVERS)[:7]
        self.is_numpy = self.kind != "nd" and (
            VERSION == 2 or self.kind == "np" or not self.is_mxnet
        )
        self.function: Any = self._call_method
        if self.kind:
            target = getattr(self.scope()["receiver"], self.member)
        else:
            spelt = name.replace("mxnet.metric", _METRICS.__name__)
            spelt = spelt.replace("mxnet.num_gpus", "mxnet.context.num_gpus")
            is_ours = name.startswith("mxnet.")
            target = harness.resolve(spelt[6:]) if is_ours else pkgutil.resolve_name(name)
            self.function = target
        self.is_attribute = not callable(target)
        # Signatures in Python and NumPy change between releases, and many have none.
        stated = declared.pop("parameters", "").split()
        self.parameters = harness.parameters(target) if self.is_mxnet else stated

    def _call_method(self, receiver: Any, /, *args: Any, **keywords: Any) -> Any:
        member = getattr(receiver, self.member)
        return member if self.is_attribute else member(*args, **keywords)

    def scope(self) -> dict[str, Any]:
        harness.use_numpy(self.is_numpy)
        scope = _objects(self.is_numpy, with_net=self.is_mxnet and self.kind not in ("nd", "np"))
        return {**scope, "f": self.function, "receiver": scope.get(_RECEIVERS.get(self.kind, ""))}


def _observe(subject: _Subject, text: str) -> Facts | None:
    """The last expression in `text` is the call. Those before it prepare for it."""
    body = ast.parse(text, mode="eval").body
    *preparation, call = body.elts if isinstance(body, ast.Tuple) else [body]
    inner = next(
        n for n in ast.walk(call) if isinstance(n, ast.Call) and ast.unparse(n.func) == "f"
    )
    calls: list[Any] = []

    def prepared() -> dict[str, Any]:
        scope = subject.scope() | {"callback": lambda value: calls.append(value) or 1}
        for each in preparation:
            eval(ast.unparse(each), scope)
        return scope

    def run(scope: dict[str, Any]) -> Any:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return eval(ast.unparse(call), scope)

    try:
        scope = prepared()
        given = [scope[n.id] for n in ast.walk(inner) if isinstance(n, ast.Name) and n.id in scope]
        named = {
            place: scope[names[0]]
            for place, argument in enumerate(inner.args)
            if (names := [n.id for n in ast.walk(argument) if getattr(n, "id", "") in scope])
        }
        before, generators = {place: _state(value) for place, value in named.items()}, _generators()
        held = _reachable(given)
        result = run(scope)
        is_lazy = isinstance(result, (Iterator, MappingView)) and not isinstance(
            result, mx.io.DataIter
        )
        result = [each for each, _ in zip(result, range(9), strict=False)] if is_lazy else result
    except Exception:
        harness.drain()
        return None
    names = ["self"] * bool(subject.kind) + subject.parameters
    facts = {
        "writes": [
            names[place] for place, value in named.items() if _state(value) != before[place]
        ],
        "aliases_input": _shares(result, held[1:]),
        "is_random": _generators() != generators,
        "calls_argument": bool(calls),
    }
    scope = prepared()
    for each in _reachable(list(scope.values())):
        if isinstance(each, mx.nd.NDArray):
            harness.poison(each)
    return facts | {"waits": harness.meets_poison(lambda: run(scope))}


def _probe(name: str, lines: list[str]) -> Iterator[Facts]:
    texts, declared = harness.split_declared(lines)
    try:
        subject = _Subject(name, declared)
    except AttributeError:
        return
    if seen := [facts for text in texts if (facts := _observe(subject, text))]:
        yield {
            **{key: any(each[key] for each in seen) for key in seen[0]},
            "writes": sorted({each for facts in seen for each in facts["writes"]}),
            "parameters": subject.parameters,
            "is_attribute": subject.is_attribute,
            **declared,
        }


def probes(recipes: str = "objects") -> dict[str, Probe]:
    return {name: partial(_probe, name, lines) for name, lines in harness.recipes(recipes).items()}
