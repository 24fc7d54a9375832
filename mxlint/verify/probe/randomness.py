"""Gives every launch the same random streams and the same initial weights.

Hybridizing changes the order in which deferred parameters are drawn. So each parameter draws from
a NumPy stream of its own, keyed by the program's seed and the parameter's place in the net, and
the program's own streams are left alone. Values that the program loads are never touched.
A launch that is only timed may instead keep the weights that the program would draw by itself.
"""

import collections
import contextlib
import functools
import numbers
import random
import re
import sys
import time
import zlib
from typing import Any, Iterator

from .loops import Counters
from .patching import Function, wrap

SEED = 20170
JITTER = 1e-5
"""The relative noise added to weights, to imitate other rounding. It is above float32's own."""
_DAY = 86400


def jittered(values: Any, generator: Any) -> Any:
    return values * (1 + JITTER * generator.standard_normal(values.shape)).astype(values.dtype)


def _role(name: str) -> str:
    """`weight`, `bias`, `mean`: the part of a name that Gluon, Module and MXNet 2 share."""
    return re.split(r"[_.]", name)[-1]


class Randomness:
    def __init__(self, jitter_seed: int, keeps_own_weights: bool) -> None:
        self._keeps_own_weights = keeps_own_weights
        self._seed, self._jitter_seed = SEED, jitter_seed
        self._counts: collections.Counter[str] = collections.Counter()
        self._module_keys: dict[str, int] = {}
        self._drawing = False

    def seed_python(self) -> None:
        random.seed(SEED)
        wrap(random, "seed", _seed_repeatably)

    def seed_numpy(self, numpy_random: Any) -> None:
        numpy_random.seed(SEED)
        wrap(numpy_random, "seed", _seed_repeatably)
        generators = getattr(numpy_random, "bit_generator", None)
        if hasattr(generators, "randbits"):  # the entropy of default_rng() and RandomState()
            vars(generators)["randbits"] = random.Random(SEED).getrandbits

    def seed_mxnet(self, mx: Any) -> None:
        self._mx = mx
        self._numpy = sys.modules["numpy"]
        mx.random.seed(SEED)
        wrap(mx.random, "seed", self._reseed)
        if hasattr(mx, "npx"):
            wrap(mx.npx.random, "seed", self._reseed)
        if self._keeps_own_weights:
            return
        wrap(mx.gluon.Parameter, "initialize", self._initialize)
        wrap(mx.gluon.Parameter, "_finish_deferred_init", self._finish_parameter)
        if hasattr(mx, "mod"):
            wrap(mx.mod.Module, "init_params", self._initialize_module)
            wrap(mx.init.Initializer, "__call__", self._fill_module_array)

    def _reseed(self, original: Function, *args: Any, **kwargs: Any) -> None:
        seed = args[0] if args else kwargs.pop("seed_state", None)
        self._seed = _repeatable_seed(kwargs.pop("seed", seed))
        self._counts.clear()
        original(self._seed, *args[1:], **kwargs)

    def _next_key(self, name: str) -> int:
        """The seed for a parameter, from the program's seed and its place, as in "third weight"."""
        self._counts[_role(name)] += 1
        return zlib.crc32(f"{self._seed} {_role(name)} {self._counts[_role(name)]}".encode())

    def _initialize(self, original: Function, parameter: Any, *args: Any, **kwargs: Any) -> None:
        if type(parameter).__name__ != "Constant":
            parameter._mxlint_key = self._next_key(parameter.name)
        original(parameter, *args, **kwargs)

    def _finish_parameter(self, original: Function, parameter: Any) -> None:
        if not parameter._deferred_init or not hasattr(parameter, "_mxlint_key"):
            return original(parameter)  # type: ignore[no-any-return]
        with self._own_stream(parameter._mxlint_key):
            original(parameter)

    def _initialize_module(self, original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
        if not module.params_initialized or kwargs.get("force_init"):
            self._module_keys = {name: self._next_key(name) for name in module._param_names}
        try:
            return original(module, *args, **kwargs)
        finally:
            self._module_keys = {}

    def _fill_module_array(self, original: Function, init: Any, name: str, array: Any) -> None:
        if self._drawing or name not in self._module_keys:
            return original(init, name, array)  # type: ignore[no-any-return]
        with self._own_stream(self._module_keys[name]):
            original(init, name, array)

    def _sampler(self, sample: Function) -> Function:
        if not self._jitter_seed:
            return sample
        generator = self._numpy.random.RandomState(self._jitter_seed)
        return lambda *args: jittered(sample(*args), generator)

    @contextlib.contextmanager
    def _own_stream(self, key: int) -> Iterator[None]:
        """During the block, MXNet's `uniform` and `normal` draw from NumPy, seeded with `key`."""
        if self._seed != SEED:
            Counters.seeded_draws = zlib.crc32(str(key).encode(), Counters.seeded_draws)
        mx, numpy_random = self._mx, self._numpy.random
        modules = [(mx.random, mx.nd), (mx.nd.random, mx.nd)]
        if hasattr(mx, "np"):
            modules.append((mx.np.random, mx.np))
        saved = [(module, module.uniform, module.normal) for module, _ in modules]
        state = numpy_random.get_state()
        numpy_random.seed.__wrapped__(key)
        for module, arrays in modules:
            module.uniform = functools.partial(_draw, self._sampler(numpy_random.uniform), arrays)
            module.normal = functools.partial(_draw, self._sampler(numpy_random.normal), arrays)
        self._drawing = True
        try:
            yield
        finally:
            self._drawing = False
            numpy_random.set_state(state)
            for module, uniform, normal in saved:
                module.uniform, module.normal = uniform, normal


def _draw(sample: Function, arrays: Any, *args: Any, **kwargs: Any) -> Any:
    """MXNet's `uniform` or `normal`, with the numbers taken from NumPy."""
    given = dict(zip(("low", "high", "shape", "dtype"), args), **kwargs)
    first, second = given.get("low", given.get("loc", 0)), given.get("high", given.get("scale", 1))
    out = given.get("out")
    if out is None:
        values = sample(first, second, given.get("shape") or given.get("size") or 1)
        return arrays.array(values, dtype=given.get("dtype") or "float32")
    out[:] = arrays.array(sample(first, second, out.shape), dtype=out.dtype)
    return out


def _repeatable_seed(seed: Any) -> Any:
    """The seed itself, or a constant if it is None or looks like the current time."""
    is_time = isinstance(seed, numbers.Real) and abs(float(seed) - time.time()) < _DAY
    return SEED if seed is None or is_time else seed


def _seed_repeatably(original: Function, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        return original(*args, **kwargs)
    return original(_repeatable_seed(args[0] if args else None), *args[1:])
