"""Gluon's built-in blocks."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import harness
import mxnet as mx
import numpy
from harness import VERSION, Facts, Probe, leaves

_STATIC = {"static_alloc": True, "static_shape": True}


def holding(container: Any, *children: Any) -> Any:
    for child in children:
        container.add(child)
    return container


def _parent_of(child: Any) -> Any:
    methods = {
        1: {"hybrid_forward": lambda self, F, *inputs: self.child(*inputs)},
        2: {"forward": lambda self, *inputs: self.child(*inputs)},
    }
    parent = type("Parent", (mx.gluon.HybridBlock,), methods[VERSION])()
    parent.child = child
    return parent


def close(first: list[Any], second: list[Any]) -> bool:
    """Rounding errors in a deep net grow with its largest values."""
    scales = [max(1.0, float(abs(numpy.nan_to_num(each)).max(initial=0))) for each in first]
    return len(first) == len(second) and all(
        a.dtype == b.dtype and harness.same([a / scale], [b / scale], 1e-3)
        for a, b, scale in zip(first, second, scales, strict=True)
    )


class _Trial:
    """One block, built by one recipe. A whole net gets smaller batches and fewer calls."""

    def __init__(self, make: Any, line: str, is_net: bool) -> None:
        line, _, self.mark = line.partition(" ; ")
        constructor, _, self.input_text = line.partition(" <- ")
        self.is_net = is_net
        self.batches = (2, 1) if is_net else (5, 4)
        scope = {"f": make, "holding": holding, "nn": mx.gluon.nn, "rnn": mx.gluon.rnn}
        self.block = eval(constructor, scope)
        mx.random.seed(0)
        self.is_random = False
        self.block.initialize(mx.init.Xavier() if is_net else mx.init.Uniform(0.5))
        self.infer(self.batches[0])
        self.weights = list(self.block.collect_params().values())
        self.statistics = {p: p.data().copy() for p in self.weights if "running_" in p.name}
        self.is_random = self._varies()

    def inputs(self, batch: int, rows: slice = slice(None), seed: int = 0) -> list[Any]:
        source = numpy.random.RandomState(batch + seed)
        make = mx.np.array if VERSION == 2 else mx.nd.array

        def floats(*shape: int) -> Any:
            return make(source.uniform(-2, 2, (batch, *shape))[rows], dtype="float32")

        def indices(limit: int, *shape: int) -> Any:
            return make(source.randint(limit, size=(batch, *shape))[rows], dtype="float32")

        return list(eval(f"[{self.input_text}]", {"a": floats, "i": indices}))

    def start(self, seed: int) -> None:
        # Seeding MXNet takes longer than running most layers.
        for generator in (numpy.random, random, *[mx.random] * self.is_random):
            generator.seed(seed)
        if isinstance(self.block, mx.gluon.rnn.RecurrentCell):
            self.block.reset()

    def infer(self, batch: int, rows: slice = slice(None)) -> list[Any]:
        self.start(0)
        return [each.asnumpy() for each in leaves(self.block(*self.inputs(batch, rows)))]

    def history(self, run: Any, has_gradients: bool) -> list[Any]:
        """Training steps with a smaller last batch, then inference: all that they compute."""
        for parameter, values in self.statistics.items():
            parameter.set_data(values)
        seen = []
        for step, batch in enumerate((*self.batches, self.batches[0])):
            self.start(step)
            is_training = step < len(self.batches)
            # Several calls in one step show what a block keeps between them.
            calls = [self.inputs(batch, seed=each) for each in range(1 if self.is_net else 3)]
            varied = [inputs[0] for inputs in calls if is_training and has_gradients]
            for each in varied:
                each.attach_grad()
            with mx.autograd.record() if varied else mx.autograd.pause(train_mode=is_training):
                outputs = leaves([run(*inputs) for inputs in calls])
                squares = [each * each for each in outputs]
            if varied:
                mx.autograd.backward(squares)
                outputs += [each.grad for each in varied]
                outputs += [p.grad() for p in self.weights if p.grad_req != "null"]
            mx.nd.waitall()
            seen += [each.asnumpy() for each in outputs]
        return seen + [parameter.data().asnumpy() for parameter in self.statistics]

    def traces(self) -> bool:
        if not isinstance(self.block, mx.gluon.HybridBlock):
            return False
        try:
            expected, has_gradients = self.history(self.block, True), True
        except Exception:
            harness.drain()
            expected, has_gradients = self.history(self.block, False), False
        try:
            for is_child, flags in [(False, {}), (False, _STATIC), (True, _STATIC)][
                : 3 - self.is_net
            ]:
                net = _parent_of(self.block) if is_child else self.block
                net.hybridize(**flags)
                if not close(expected, self.history(net, has_gradients)):
                    return False
        except Exception:
            harness.drain()
            return False
        return True

    def _varies(self) -> bool:
        results = []
        for seed in range(2 if self.is_net else 8):
            self.start(seed)
            with mx.autograd.train_mode():
                outputs = leaves(self.block(*self.inputs(self.batches[0])))
            results.append([each.asnumpy() for each in outputs])
        return any(not harness.same(results[0], each, 0) for each in results)

    def is_row_wise(self) -> bool:
        batch = self.batches[0]
        whole = self.infer(batch)
        if any(each.shape[:1] != (batch,) for each in whole):
            return False
        try:
            parts = [(rows, self.infer(batch, rows)) for rows in (slice(0, 1), slice(1, None))]
        except Exception:
            harness.drain()
            return False
        return all(close([each[rows] for each in whole], part) for rows, part in parts)

    def returns_input(self) -> bool:
        inputs = self.inputs(self.batches[0])
        self.start(0)
        outputs = leaves(self.block(*inputs))
        before = [each.asnumpy() for each in outputs]
        for each in filter(harness.is_array, leaves(inputs)):
            each[:] = 11
        return not harness.same(before, [each.asnumpy() for each in outputs])


def _probe(make: Any, lines: list[str], is_net: bool, aliases: list[str]) -> Iterator[Facts]:
    harness.use_numpy(VERSION == 2)
    texts, declared = harness.split_declared(lines)
    trials = []
    for text in texts:
        try:
            trials.append(_Trial(make, text, is_net))
        except Exception:
            harness.drain()
    if not trials:
        return
    is_random = any(trial.is_random for trial in trials)
    is_transform = ".transforms" in make.__module__
    facts = {
        "parameters": harness.parameters(make),
        "is_hybrid": all(isinstance(trial.block, mx.gluon.HybridBlock) for trial in trials),
        "has_running_statistics": any(trial.statistics for trial in trials),
        "is_random": is_random,
        "row_wise": not (is_random and is_transform) and all(t.is_row_wise() for t in trials),
        "may_return_input": "is_container" in declared or any(t.returns_input() for t in trials),
        "aliases": aliases,
        **declared,
    }
    yield facts
    failed = {trial.mark for trial in trials if not trial.traces()}
    if "" not in failed and any(not trial.mark for trial in trials):
        options = [mark.removeprefix("unless ") for mark in sorted(failed - {"stateless"})]
        facts.update(traces=True, needs_states="stateless" in failed, untraceable_options=options)
    yield facts


def _is_net(name: str) -> bool:
    return ".model_zoo." in name or name.rpartition(".")[2].islower()


def probes_of(root: str, recipes: str, aliases: dict[str, list[str]]) -> dict[str, Probe]:
    """`aliases` gives the other names of a row, which are not probed again."""
    library = __import__(root.partition(".")[0])
    return {
        f"{root}.{name}": partial(
            _probe, make, lines, _is_net(f"{root}.{name}"), aliases.get(f"{root}.{name}", [])
        )
        for name, lines in harness.recipes(recipes).items()
        if (make := harness.resolve(f"{root}.{name}".partition(".")[2], library))
    }


def probes() -> dict[str, Probe]:
    __import__("mxnet.gluon.contrib")
    return probes_of("mxnet.gluon", "layers", {})
