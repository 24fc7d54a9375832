from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.setup.placements import misplaced_loads
from mxlint.codemods.setup.placement import load_onto_device
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX506", "parameters-on-wrong-device", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """Parameters are loaded without a device, so a net that is meant for the GPU stays on the CPU.

    `load_parameters` puts parameters that have no device yet on the CPU. The `ctx` that a model zoo
    is given applies only to the weights that it downloads. With inputs on the CPU the program then
    works, and never uses the GPU; with inputs on the GPU it fails.

    ## Remedy

    Pass `ctx` to `load_parameters` or `SymbolBlock.imports`, and move the inputs there too. The fix
    does both. It is unsafe, because the outputs then lie on the GPU.

    ## When not to apply it

    When the net is meant to run on the CPU. A net that is initialised, moved with `reset_ctx`, or
    handed to code that may do either is not reported.
    """
    for found in misplaced_loads(program):
        crashes = found.evidence.kind == "run"
        outcome = "so the net fails on inputs on the GPU" if crashes else "so the GPU is not used"
        evidence = "its input is on the GPU" if crashes else "this `ctx` does not place the net"
        yield Violation(
            found.load,
            f"the parameters are loaded onto the CPU, {outcome}",
            "pass `ctx` here, and move the inputs to that device",
            [note(found.evidence, evidence)],
            load_onto_device(program, found),
            severity=Severity.WRONG if crashes else None,
        )
