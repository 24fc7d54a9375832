"""Which calls make Python wait for the engine, and what is done with the results."""

from __future__ import annotations

from mxlint.knowledge.arrays import NUMPY_STYLE_SYNCS
from mxlint.knowledge.loading import SAVES_NET
from mxlint.knowledge.python import COLLECTS
from mxlint.knowledge.rows import words

SCALAR_READS = words("asscalar item float int bool") | {"truth test"}
NUMPY_STYLE_READS = NUMPY_STYLE_SYNCS | {"float", "int"}
BARE_WAITS = ("waitall", "wait_to_read")
"""Calls that only wait, and read no value."""
ELEMENT_READS = words("asscalar item")
WHOLE_READS = words("asnumpy tolist")
NDARRAY_READS = words("asscalar asnumpy")
READS_WEIGHTS = SAVES_NET | {"get_params"}
WAITING_METHODS = READS_WEIGHTS | words("fit score save save_states")
SUMMARIES = COLLECTS | words(
    "sum mean max min item float int abs sqrt len list tolist flatten ravel"
)
"""Calls that only collect or summarise values that were read from an array."""
FROM_NETS = ("data", "grad", "forward")
"""Methods that give an array out of a net: its weights, gradients or outputs."""
SEARCHES = words("BeamSearchSampler SequenceSampler BeamSearchTranslator")
"""Sequence decoders, which wait after every token to test whether all sequences have ended."""
WALK_ANY_ARRAY = frozenset(
    f"numpy.{name}" for name in words("array asarray asanyarray ascontiguousarray")
) | {"pandas.DataFrame", "pandas.Series"}
"""Functions that read an `mx.nd` or `mx.np` array one element at a time, with a wait for each."""
WALK_NDARRAY = frozenset(
    f"numpy.{name}"
    for name in words("""
        concatenate vstack hstack stack append unique exp log sqrt abs dot save savetxt median
        array_equal bincount count_nonzero where
    """)
)
"""NumPy functions that read an `mx.nd` array element by element, but not an `mx.np` array."""
ON_THE_DEVICE = words("""
    backward forward forward_backward step update allreduce_grads zero_grad set_learning_rate append
    extend add reset next attach_grad collect_params values items data grad list_grad get_outputs
    begin_state detach copy copyto astype reshape transpose mean sum format
""")
"""Methods that are known not to wait for the arrays that they are given."""
NEVER_WAIT = words("mxnet builtins math time random itertools logging numpy tqdm os sys")
SHOW_RESULTS = ("builtins.print", "builtins.float", "logging.", "numpy.")
READING_FUNCTIONS = ("numpy.", "pickle.", "mxnet.test_utils.")
PROFILER_ENDS = ("pause", "dump", "dumps", "dump_profile")
NEVER_QUEUE_UNSEEN = words("mxnet numpy tqdm")
"""Libraries whose calls give MXNet's engine no work, except work that the analysis sees."""
WAIT_FOR_WHOLE_STEP = words("waitall clip_global_norm metric")
"""Syncs that wait for all of a step's work. "metric" stands for a metric's `update`."""
READ_NO_ELEMENT = words("wait_to_read save metric")
"""Syncs that hand no value to the program's own code."""
