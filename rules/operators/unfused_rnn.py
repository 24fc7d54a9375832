from collections.abc import Iterator

from mxlint.analysis.operators.recurrences import stepped_recurrences, unrolled_cells
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.rule import Violation, note, rule


@rule("MX402", "unfused-rnn")
def check(program: Program) -> Iterator[Violation]:
    """A plain RNN, LSTM or GRU runs one time step at a time.

    An unrolled cell is about a dozen small operators for each step. The fused layers run a whole
    sequence in one operator, with cuDNN or oneDNN. A fused layer that is fed single steps is
    worse still: it pays its set-up at each one.

    ## Remedy

    Give the whole sequence to `gluon.rnn.LSTM`, `GRU` or `RNN`; with Module, to
    `mx.rnn.FusedRNNCell`. The parameters have other names, so old checkpoints need converting.

    ## When not to apply it

    When a step needs the one before it for more than its state: attention, sampling, or inputs
    that arrive one by one. Those are not reported; nor are custom cells, zoneout, residual
    cells and `valid_length`, which the fused operator lacks on the CPU.
    """
    for call in unrolled_cells(program):
        is_gluon = isinstance(call.receiver, Block)
        fused = "`rnn.LSTM`, `rnn.GRU` or `rnn.RNN`" if is_gluon else "`mx.rnn.FusedRNNCell`"
        made = call.receiver.origin
        yield Violation(
            call,
            "a stock cell is unrolled into a dozen small operators for each time step",
            f"use {fused}, which runs the whole sequence in one operator",
            [note(made, "the cell is built here")] if made else [],
        )
    for run, loop in stepped_recurrences(program):
        yield Violation(
            run,
            "a known sequence is run one time step at a time, though only the state is carried",
            "give the whole sequence to one fused layer: `rnn.LSTM`, `rnn.GRU` or `rnn.RNN`",
            [note(loop, "this loop goes over the time steps")],
        )
