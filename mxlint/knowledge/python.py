"""Python's builtins, its standard library and NumPy."""

from __future__ import annotations

from mxlint.knowledge.rows import words

CLOCKS = words("""
    time.time time.perf_counter time.monotonic time.clock time.process_time time.time_ns
    time.perf_counter_ns timeit.default_timer datetime.datetime.now datetime.datetime.utcnow
""")
LOG_METHODS = words("debug info warning warn error critical log")
WAITS_FOR_USER = words("builtins.input builtins.raw_input matplotlib.pyplot.show")
EXITS = words("sys.exit builtins.exit builtins.quit os._exit")
UNPICKLERS = words("pickle.load pickle.loads cPickle.load cPickle.loads dill.load joblib.load")
HARMLESS_DECORATORS = words("""
    staticmethod classmethod property cached_property abstractmethod override final wraps
    lru_cache cache contextmanager dataclass use_np use_np_array use_np_shape
    wrap_ctx_to_device_func register register_module
""")
"""Decorators that run none of the user's code on a function's arguments or result."""
CACHING_DECORATORS = words("cache lru_cache cached_property cached")

SAVES_NUMPY_ARRAY = words("save savez savez_compressed savetxt tofile")
RANGES = ("range", "xrange")
COUNTING_RANGES = (*RANGES, "trange")
COLLECTS = words("append extend add insert")
"""Methods that put something into a list or a set."""
LOGS = LOG_METHODS | words(
    "print add_scalar add_scalars set_description set_postfix write log_metric"
)
COMPUTING_LIBRARIES = words("builtins numpy math scipy sklearn collections operator")
LIST_METHODS = ("append", "extend", "insert", "pop", "reverse")
ROBUST_SUMMARIES = words("median percentile quantile min amin sorted sort pop")
"""Ways to summarise timings that a slow first measurement does not distort."""
HAND_ON_ITEMS = words("builtins.enumerate builtins.zip builtins.list builtins.reversed")
"""Builtins whose result holds the same items as their arguments."""
NUMBER_LIBRARIES = words("builtins math numpy")
TABLE_LIBRARIES = words("numpy pandas sklearn")
READ_MODES = words("r rb rt")
SCALAR_LIBRARIES = ("builtins", "math", "random")


def is_host_random(name: str) -> bool:
    return name.startswith(("random.", "numpy.random.")) and not name.endswith(".seed")
