from collections.abc import Iterator

from mxlint.analysis.operators.dtypes import keeps_to_cpu, odd_types
from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX403", "slow-dtype")
def check(program: Program) -> Iterator[Violation]:
    """A net computes in float16 on the CPU, or in float64 anywhere.

    MXNet has no float16 arithmetic for CPUs. `Dense` and convolutions fail, and other operators
    convert each number in software. float64 moves twice the bytes and misses the tuned oneDNN
    kernels, and most GPUs have few units for it. It often creeps in to suit NumPy data, which is
    float64 by default.

    ## Remedy

    Compute in float32. Cast the data with `astype("float32")`, not the net; cast a float16
    checkpoint to float32 after loading it for a CPU.

    ## When not to apply it

    When the precision is needed, as in gradient checks and ill-conditioned problems. Casts made
    only to store or send weights are not reported, nor is float16 when the device is unknown.
    """
    for choice, dtype, work in odd_types(program):
        notes = [note(work, f"this computes in {dtype}")]
        if dtype == "float64" and (program.hot(work) or work.name in ("fit", "score", "predict")):
            yield Violation(
                choice,
                "the net computes in float64, which moves twice the bytes and has slower kernels",
                "keep the net in float32, and cast its inputs instead",
                notes,
            )
        elif dtype == "float16" and _is_on_cpu(program, choice.frame.root.role):
            yield Violation(
                choice,
                "float16 runs on the CPU here, where `Dense` and convolutions fail "
                "and other operators convert every number in software",
                "compute in float32 on the CPU; keep float16 for storage and GPUs",
                notes,
                severity=Severity.WRONG if work.kind == "run" else Severity.LARGE,
            )


def _is_on_cpu(program: Program, role: str) -> bool:
    """The callers of an uncalled function may well bring a GPU."""
    return (role == "module" or program.target.device == "cpu") and keeps_to_cpu(program)
