"""Functions of `mx.nd`, `mx.np` and `mx.npx`, and the methods of their arrays."""

from __future__ import annotations

import ast
import inspect
import re
import zlib
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import harness
import mxnet as mx
import numpy
from harness import VERSION, Facts, Probe, leaves, same

_BATCHED = {
    "x": (5,), "y": (5,), "t": (2, 5), "column": (1,), "image": (4, 6, 6), "picture": (6, 6, 3),
    "square": (3, 3), "k": (5,), "index": (), "mask": (),
}  # fmt: skip
"""Arrays whose first axis is the batch, with the shape of one row."""
_FIXED = {
    "one": (1,), "row": (1, 5), "weight": (3, 5), "bias": (3,), "kernel": (4, 4, 3, 3),
    "gamma": (4,), "beta": (4,), "moving_mean": (4,), "moving_var": (4,), "picks": (2,),
    "pairs": (2, 3), "regions": (2, 5),
}  # fmt: skip
_INTEGERS_BELOW = {"k": 5, "index": 5, "mask": 2, "picks": 3, "pairs": 3, "regions": 3}
_BATCH_SIZES = (4, 3, 7)
"""The first two calls are recorded and differentiated. The last is inference."""
_SPACES = ("nd", "np", "npx")
_HAZARDS = ("waits", "aliases_input", "is_random")
_AXIS = re.compile(r"\b(?:axis|dim)=(-?\d)")


@cache
def _values(name: str, batch: int) -> Any:
    shape = (batch, *_BATCHED[name]) if name in _BATCHED else _FIXED[name]
    random = numpy.random.RandomState(zlib.crc32(f"{name}{batch}".encode()))
    if name in _INTEGERS_BELOW:
        values = random.randint(_INTEGERS_BELOW[name], size=shape)
        return values.astype("int32" if name == "k" else "float32")
    values = random.uniform(-2, 2, shape)
    if name == "square":
        values = values @ values.transpose(0, 2, 1) + numpy.eye(3)
    elif name == "one":
        values = numpy.array([batch - 3])
    return (abs(values) if name == "moving_var" else values).astype("float32")


class _Subject(NamedTuple):
    """`path` is the name under `mxnet` of a function, or the name of a method."""

    path: str
    is_method: bool
    is_numpy: bool

    def function(self, namespace: Any = None) -> Any:
        if self.is_method:
            return self._call_method
        if namespace is None or self.path.startswith("gluon."):
            return harness.resolve(self.path)
        return harness.resolve(self.path.removeprefix("nd."), namespace)

    def _call_method(self, receiver: Any, /, *args: Any, **keywords: Any) -> Any:
        member = getattr(receiver, self.path)
        return member if self.is_attribute else member(*args, **keywords)

    @property
    def owner(self) -> Any:
        return mx.np.ndarray if self.is_numpy else mx.nd.NDArray

    @property
    def is_attribute(self) -> bool:
        return self.is_method and not callable(getattr(self.owner, self.path, None))

    def parameters(self, is_symbolic: bool) -> list[str] | None:
        if not self.is_method:
            function = self.function(mx.sym if is_symbolic else None)
            return function and harness.parameters(function)
        symbol = mx.sym.np._Symbol if self.is_numpy else mx.sym.Symbol
        method = getattr(symbol if is_symbolic else self.owner, self.path, None)
        if method is None:
            return None
        names = harness.parameters(method)
        if names == ["*args"] and not self.is_numpy:
            # Such a method passes its arguments on to the operator of the same name.
            operator = getattr(mx.sym if is_symbolic else mx.nd, self.path, None)
            return harness.parameters(operator)[1:] if operator else names
        return names


class _Call:
    """One recipe, applied to one function."""

    def __init__(self, subject: _Subject, text: str) -> None:
        self.subject, self.text = subject, text
        self.tree = ast.parse(text, mode="eval")
        self.code = compile(self.tree, text, "eval")
        used = re.findall(r"(?<![.\"])\b[a-z_]+\b(?!=)", text)
        self.names = [name for name in dict.fromkeys(used) if name in _BATCHED | _FIXED] or ["x"]
        self.axis = int(match[1]) if (match := _AXIS.search(text)) else None
        self.count = 1
        """The number of arrays that it returns."""
        self.is_seeded = False

    def arrays(self, batch: int, rows: slice = slice(None)) -> list[Any]:
        make = mx.np.array if self.subject.is_numpy else mx.nd.array
        values = [_values(n, batch)[rows if n in _BATCHED else slice(None)] for n in self.names]
        return [make(each, dtype=each.dtype) for each in values]

    def evaluate(self, arrays: Any, namespace: Any = None) -> Any:
        scope = {"f": self.subject.function(namespace), "cpu": mx.cpu, "path": "arrays"}
        return eval(self.code, {**scope, **dict(zip(self.names, arrays, strict=True))})

    def outputs(self, arrays: Any, namespace: Any = None) -> list[Any]:
        """A result that is no array is turned into one, so that a frozen value shows."""
        result = leaves(self.evaluate(arrays, namespace))
        if result and all(map(harness.is_array, result)):
            return result
        shown = repr([each for each in result if type(each).__name__ != "PyCapsule"])
        return [arrays[0] * 0 + zlib.crc32(shown.encode()) % 9973]

    def block(self) -> Any:
        # A graph must use each of its inputs.
        def run(namespace: Any, arrays: Any) -> list[Any]:
            return [*self.outputs(arrays, namespace), *(each * 1 for each in arrays)]

        name = "hybrid_forward" if VERSION == 1 else "forward"
        methods = {
            "hybrid_forward": lambda _, F, *arrays: run(F, arrays),
            "forward": lambda _, *arrays: run(None, arrays),
        }
        block = type("Probe", (mx.gluon.HybridBlock,), {name: methods[name]})()
        block.hybridize()
        return block

    def parameter_of(self, name: str) -> str:
        """The parameter that receives one of the arrays."""
        names = ["self"] * self.subject.is_method + (self.subject.parameters(False) or [])
        assert isinstance(self.tree.body, ast.Call)
        arguments = [re.findall(r"\w+", ast.unparse(each)) for each in self.tree.body.args]
        position = next(place for place, words in enumerate(arguments) if name in words)
        return names[min(position, len(names) - 1)]


def _read(arrays: list[Any]) -> list[Any]:
    return [each.asnumpy() for each in arrays]


def _run(call: _Call, run: Any, batch: int, mode: str) -> list[Any]:
    """Outputs, inputs afterwards and, in the mode "backward", gradients."""
    arrays = call.arrays(batch)
    named = zip(call.names, arrays, strict=True)
    varied = [each for name, each in named if name not in _INTEGERS_BELOW and mode == "backward"]
    for each in varied:
        each.attach_grad()
    mx.random.seed(batch) if call.is_seeded else None
    scopes = {"backward": mx.autograd.record, "train": mx.autograd.train_mode}
    with scopes.get(mode, mx.autograd.predict_mode)():
        outputs = leaves(run(*arrays))[: call.count]
    values = _read(outputs)
    if mode == "backward":
        make = mx.np.array if call.subject.is_numpy else mx.nd.array
        heads = [make(numpy.nan_to_num(each).clip(-3, 3) + 1, dtype=each.dtype) for each in values]
        mx.autograd.backward(outputs, heads)
    return values + _read(arrays) + _read([each.grad for each in varied])


def _traces(call: _Call) -> bool:
    def eager(*arrays: Any) -> list[Any]:
        return call.outputs(arrays)

    modes = ["backward", "backward", "predict"]
    try:
        first = _run(call, eager, _BATCH_SIZES[0], "backward")
    except Exception:
        harness.drain()
        modes = ["train", "train", "predict"]
        first = _run(call, eager, _BATCH_SIZES[0], "train")
    try:
        block = call.block()
        for batch, mode in zip(_BATCH_SIZES, modes, strict=True):
            expected = first if batch == _BATCH_SIZES[0] else _run(call, eager, batch, mode)
            if not same(expected, _run(call, block, batch, mode)):
                return False
    except Exception:
        harness.drain()
        return False
    return True


def _observe(call: _Call) -> Facts | None:
    """What one call does without tracing, or None if the library rejects it."""
    batch = _BATCH_SIZES[-1]
    arrays = call.arrays(batch)
    before = [_values(name, batch) for name in call.names]
    try:
        with mx.autograd.train_mode():
            result = call.evaluate(arrays)
            parts = [each for each in leaves(result) if harness.is_array(each)]
            values = _read(parts)
            again = _read(call.outputs(call.arrays(batch))) if parts else []
    except Exception:
        harness.drain()
        return None
    if result is NotImplemented:
        return None
    after = _read(arrays)
    written = [n for n, a, b in zip(call.names, before, after, strict=True) if not same([a], [b])]
    for each in arrays:
        each[:] = 11
    is_shared = not same(values, _read(parts))
    is_random = bool(re.search("random|sample_", call.subject.path)) or not same(values, again)
    call.count, call.is_seeded = len(parts) or 1, is_random
    poisoned = call.arrays(batch)
    for each in poisoned:
        harness.poison(each)
    waits = harness.meets_poison(lambda: call.evaluate(poisoned))
    return {
        "call": call,
        "input": before[0],
        "values": values,
        "outputs": "" if not parts else "array" if harness.is_array(result) else "several",
        "writes": [call.parameter_of(name) for name in written],
        "aliases_input": is_shared,
        "is_random": is_random,
        "waits": waits,
        "row_wise": bool(parts) and _is_row_wise(call, batch),
    }


def _is_row_wise(call: _Call, batch: int) -> bool:
    if not any(re.search(rf"\b{name}\b", call.text) for name in _BATCHED):
        return False
    whole = _read(call.outputs(call.arrays(batch)))
    if any(each.shape[:1] != (batch,) for each in whole):
        return False
    return all(
        same([each[rows] for each in whole], _read(call.outputs(call.arrays(batch, rows))))
        for rows in (slice(0, 1), slice(1, None))
    )


def _rank(seen: list[Facts]) -> str:
    if any(not each["values"] for each in seen):
        return ""
    ranks = [(each["call"], each["input"].ndim, each["values"][0].ndim) for each in seen]
    with_axis = [(c, before, after) for c, before, after in ranks if c.axis is not None]
    if any("keepdims" in call.text for call, _, _ in with_axis):
        is_reduced = all(
            after == before - ("keepdims" not in c.text) for c, before, after in with_axis
        )
        return "reduces" if is_reduced else ""
    # One input rank cannot tell a rule from a coincidence.
    if len({before for _, before, _ in ranks}) < 2:
        return ""
    changes, results = {after - before for _, before, after in ranks}, {r[2] for r in ranks}
    if len(changes) == 1:
        return {0: "same", 1: "+1"}.get(changes.pop(), "")
    return str(results.pop()) if results in ({1}, {2}) else ""


def _default_axis(seen: list[Facts]) -> int | None:
    """The axis whose result equals that of a call which names none."""
    # With two axes, the second is also the last.
    telling = [each for each in seen if each["values"] and each["input"].ndim > 2]
    for plain, other in product(telling, repeat=2):
        axes = plain["call"].axis, other["call"].axis
        if axes[0] is None and axes[1] is not None and same(plain["values"], other["values"]):
            return int(axes[1])
    return None


def _probe(subject: _Subject, lines: list[str]) -> Iterator[Facts]:
    harness.use_numpy(subject.is_numpy)
    texts, declared = harness.split_declared(lines)
    observed = {text: _observe(_Call(subject, text.removeprefix("? "))) for text in texts}
    accepted = [facts for facts in observed.values() if facts]
    seen = [facts for text, facts in observed.items() if facts and not text.startswith("?")]
    if not seen:
        return
    along_axis = [each for each in seen if each["call"].axis not in (None, 0)]
    parameters = subject.parameters(False) or []
    has_axis = bool(along_axis) or "axis" in parameters
    judged = along_axis if has_axis else seen
    is_row_wise = bool(judged) and all(each["row_wise"] for each in judged)
    outputs = {each["outputs"] for each in seen}
    keeps_shape = all([v.shape for v in e["values"]] == [e["input"].shape] for e in seen)
    facts = {
        **{key: any(each[key] for each in accepted) for key in _HAZARDS},
        "parameters": parameters,
        "symbolic_parameters": subject.parameters(True) if VERSION == 1 else None,
        "is_attribute": subject.is_attribute,
        "writes": sorted({name for each in seen for name in each["writes"]}),
        "row_wise": ("axis" if has_axis else "always") if is_row_wise else "never",
        "default_axis": _default_axis(seen),
        "keeps_shape": keeps_shape,
        "rank": "same" if keeps_shape else _rank(seen),
        "outputs": "" if "" in outputs else max(outputs),
        **declared,
    }
    yield facts
    calls = [each["call"] for each in seen]
    # Some operators broadcast only arrays; `graphs/symbolic.py` rewrites those.
    unequal = [call for call in calls if call.text == "f(x, row)" and keeps_shape]
    # A value read into Python is frozen, even if these calls happen to give the same one.
    is_excluded = "traces" in declared or (facts["waits"] and not facts["outputs"])
    facts["traces"] = not is_excluded and all(
        _traces(each) for each in calls if each not in unequal
    )
    # An operator waits for its input when it needs the values to size its output.
    facts["has_dynamic_shape"] = facts["waits"] and facts["traces"]
    yield facts


def probes() -> dict[str, Probe]:
    recipes = harness.recipes("operators")
    found: dict[str, Probe] = {}
    for key in recipes:
        short = re.sub(r"^(nd|np)[.:]", "", key)
        for path in [key] if key.startswith("gluon.") else [f"{n}.{short}" for n in _SPACES]:
            function = harness.resolve(path)
            lines = recipes.get(path) or recipes.get(short)
            if lines and callable(function) and not inspect.isclass(function) and "__" not in path:
                subject = _Subject(
                    path, False, path.startswith("np") or ("gluon" in path and VERSION == 2)
                )
                found[f"mxnet.{path}"] = partial(_probe, subject, lines)
        for kind in ("nd", "np"):
            subject = _Subject(short, True, kind == "np")
            lines = recipes.get(f"{kind}:{short}") or recipes.get(short)
            if lines and hasattr(subject.owner, short):
                found[f"{kind}:{short}"] = partial(_probe, subject, lines)
    return found
