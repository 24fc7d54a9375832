"""Every ordered pair of stock layers, inside a net: does a graph compute what eager code does?"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import harness
import mxnet as mx
import numpy
from harness import VERSION, Facts, Probe
from probe_layers import close, holding

_FLAGS = ({}, {"static_alloc": True}, {"static_alloc": True, "static_shape": True})
"""All that the fixes write."""
_TRAINING = ((3, True), (3, True), (2, False))
"""The batch size of each call, and whether it trains."""
_INFERENCE = ((3, False), (2, False))
_ARRAYS = mx.np if VERSION == 2 else mx.nd
_SIDE = 4
_IDS = -1
"""Stands for the rank of an input that holds indices."""
_IMAGES = 4
"""The rank that a pair is tried on if it can be, since oneDNN has most kernels for it."""


class _Sample(NamedTuple):
    """A layer with some options."""

    name: str
    constructor: str
    ranks: tuple[int, ...] = ()

    def build(self) -> Any:
        return eval(self.constructor, {"f": self._class, "nn": mx.gluon.nn, "holding": holding})

    @property
    def _class(self) -> Any:
        return harness.resolve(self.name, mx.gluon)

    @property
    def is_random(self) -> bool:
        return "dropout" in f"{self.name} {self.constructor}".lower()

    def options(self) -> list[str]:
        calls = (e for e in ast.walk(ast.parse(self.constructor)) if isinstance(e, ast.Call))
        call = next(each for each in calls if ast.unparse(each.func) == "f")
        positional = harness.parameters(self._class)[: len(call.args)]
        return [*positional, *(str(each.arg) for each in call.keywords)]


_HEAD = _Sample("nn.Dense", "f(2, use_bias=False)")


def _stem(rank: int) -> list[_Sample]:
    """Memory is reused only for what another layer has computed, so a pair is not first."""
    if rank == _IMAGES:
        return [_Sample("nn.Conv2D", f"f({_SIDE}, 1, use_bias=False)")]
    dense = _Sample("nn.Dense", f"f({_SIDE}, flatten=False, use_bias=False)")
    return [] if rank == _IDS else [dense]


class _Weights(mx.init.Initializer):
    """Each net gets the same numbers in the same order, so another order of draws shows."""

    def __init__(self) -> None:
        super().__init__()
        self._random = numpy.random.RandomState(0)

    def _init_weight(self, name: str, array: Any) -> None:
        array[:] = self._random.uniform(-1, 1, array.shape)


def _net(samples: Sequence[_Sample], shares_layers: bool = False) -> Any:
    build = cache(_Sample.build) if shares_layers else _Sample.build
    net = holding(mx.gluon.nn.HybridSequential(), *map(build, samples))
    net.initialize(_Weights())
    return net


@cache
def _input(rank: int, batch: int, step: int) -> Any:
    random = numpy.random.RandomState(step)
    if rank == _IDS:
        return _ARRAYS.array(random.randint(9, size=(batch, _SIDE)), dtype="float32")
    array = _ARRAYS.array(random.uniform(-2, 2, (batch, *[_SIDE] * (rank - 1))), dtype="float32")
    array.attach_grad()
    return array


class _Trial(NamedTuple):
    samples: list[_Sample]
    rank: int
    shares_layers: bool = False
    """Equal samples are one layer, which the net runs twice."""

    def agrees(self, calls: Sequence[tuple[int, bool]] = _TRAINING) -> bool:
        """A failure of the eager net is a fault of the recipe, and ends the probe."""
        eager, graph = (_net(self.samples, self.shares_layers) for _ in range(2))
        expected = self._history(eager, calls)
        try:
            for flags in _FLAGS:
                graph.hybridize(**flags)
                seen = self._history(graph, calls)
                if not (all(map(numpy.array_equal, expected, seen)) or close(expected, seen)):
                    return False
        except Exception:
            harness.drain()
            _input.cache_clear()  # an array keeps the error of the operator that wrote it
            return False
        return True

    def _history(self, net: Any, calls: Sequence[tuple[int, bool]]) -> list[Any]:
        """Outputs, gradients of the input and the parameters, and running statistics."""
        parameters = net.collect_params().values()
        trained = [each for each in parameters if each.grad_req != "null"]
        statistics = [each for each in parameters if "running_" in each.name]
        is_random = any(each.is_random for each in self.samples)
        if is_random:
            # MXNet 1.x draws a graph's weights before its first mask; `reordered_draws` knows that.
            net(_input(self.rank, calls[0][0], 0))
            mx.random.seed(0)
        seen = []
        for step, (batch, is_training) in enumerate(calls):
            given = _input(self.rank, batch, step)
            with mx.autograd.record() if is_training else mx.autograd.pause():
                arrays = [net(given)]
            if is_training:
                arrays[0].backward(arrays[0] + 1)
                arrays += [each.grad() for each in trained]
                arrays += [] if self.rank == _IDS else [given.grad]
            mx.nd.waitall()
            seen += [each.asnumpy() for each in arrays]
        for each in statistics:
            seen.append(each.data().asnumpy())
            each.data()[:] = float(each.name.endswith("var"))
        return seen


@cache
def _output_shape(sample: _Sample, given: tuple[int, ...]) -> tuple[int, ...]:
    """Empty if the layer cannot take such an input."""
    try:
        shape: tuple[int, ...] = _net([sample])(_ARRAYS.ones(given)).asnumpy().shape
    except mx.MXNetError:
        harness.drain()
        return ()
    return shape


def _trials_alone(sample: _Sample) -> Iterator[_Trial]:
    """As the first layer of a net, as the last, and as one that the net runs twice."""
    for rank in sample.ranks:
        shape = _input(rank, 2, 0).shape
        # oneDNN fails on a transposed convolution that is used twice, also without a graph.
        can_repeat = _output_shape(sample, shape) == shape and "Transpose" not in sample.name
        yield _Trial([sample, _HEAD], rank)
        yield _Trial([*_stem(rank), sample], rank)
        yield _Trial([*_stem(rank), *[sample] * (1 + can_repeat), _HEAD], rank, shares_layers=True)


def _trials_of_pair(first: _Sample, second: _Sample) -> list[_Trial]:
    between = {rank: _output_shape(first, _input(rank, 2, 0).shape) for rank in first.ranks}
    fitting = [
        rank
        for rank, shape in between.items()
        if len(shape) in second.ranks and _output_shape(second, shape)
    ]
    ranks = [_IMAGES] if _IMAGES in fitting else fitting[:1]
    return [_Trial([*_stem(rank), first, second, _HEAD], rank) for rank in ranks]


def _samples() -> Iterator[_Sample]:
    for name, lines in harness.recipes("pairs").items():
        for line in lines if harness.resolve(name, mx.gluon) else ():
            constructor, _, ranks = line.partition(" <- ")
            numbers = (_IDS if each == "ids" else int(each) for each in ranks.split())
            yield _Sample(name, constructor, tuple(numbers))


def _culprits(failed_pairs: list[set[str]]) -> set[str]:
    """The layers that are in most failures go first, until no failure is left."""
    found: set[str] = set()
    while remaining := [each for each in failed_pairs if found.isdisjoint(each)]:
        counts = Counter(name for each in remaining for name in each)
        found.update(name for name, count in counts.items() if count == max(counts.values()))
    return found


def _probe() -> Iterator[Facts]:
    harness.use_numpy(VERSION == 2)
    samples = list(_samples())
    outside = {e.name for e in samples if not all(trial.agrees() for trial in _trials_alone(e))}
    candidates = [each for each in samples if each.name not in outside]
    outside |= _culprits(
        [
            {first.name, second.name}
            for first, second in product(candidates, repeat=2)
            if not all(trial.agrees() for trial in _trials_of_pair(first, second))
        ]
    )
    rows = {}
    for name in dict.fromkeys(each.name for each in samples):
        own = [each for each in samples if each.name == name]
        trials = (trial for each in own for trial in _trials_alone(each))
        rows[f"mxnet.gluon.{name}"] = {
            "options": list(dict.fromkeys(option for each in own for option in each.options())),
            "agrees": name not in outside,
            "trains_wrongly": name in outside and all(each.agrees(_INFERENCE) for each in trials),
        }
    yield rows


def probes() -> dict[str, Probe]:
    return {"all": _probe}
