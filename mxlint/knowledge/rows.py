"""What is known about one function, method or layer."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Versions: TypeAlias = frozenset[int]
"""Major versions of MXNet: 1 stands for 1.9.1, and 2 for 2.0."""
NEITHER: Versions = frozenset()
BOTH: Versions = frozenset({1, 2})

RowWise: TypeAlias = Literal["always", "axis", "never"]
"""Whether row i of the result depends on row i of the input alone.

"axis" means so only if the `axis` or `dim` argument is given and leaves out the first axis.
"""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Row(NamedTuple):
    """A function, a method or an attribute. A method's receiver is called "self"."""

    name: str
    versions: Versions = BOTH
    parameters: tuple[str, ...] = ()
    """The positional ones in order, without the receiver. "*data" takes all that remain."""
    parameters_2: tuple[str, ...] | None = None
    """Those of 2.0, where they differ."""
    symbolic_parameters: tuple[str, ...] | None = None
    """Those of the Symbol form on 1.9, or None if there is no such form."""
    is_attribute: bool = False
    waits: Versions = NEITHER
    """Where it synchronizes with an MXNet array that it is given."""
    aliases_input: bool = False
    """The result may be, hold or share memory with an argument, the receiver or their items."""
    writes: tuple[str, ...] = ()
    """The parameters that it changes in place. An `out` argument is always written too."""
    is_random: bool = False
    calls_argument: bool = False
    """It may call a function that it is given."""
    effect: Literal["", "read", "write", "clock", "state"] = ""
    """Outside its arguments: input, output, the time, or other state of the process."""
    row_wise: RowWise = "never"
    default_axis: int | None = None
    """The axis that it works along when none is given, if that is known."""
    traces: Versions = NEITHER
    """Where a hybridized forward gives the same values, also after the batch size changes."""
    has_dynamic_shape: bool = False
    keeps_shape: bool = False
    """The result has the shape of the first array, if all arrays given have that shape."""
    rank: Literal["", "same", "reduces", "+1", "1", "2"] = ""
    """Of the result. "reduces" drops the axes named by `axis`, unless `keepdims` is set."""
    outputs: Literal["", "array", "several"] = ""
    """What it returns, if that is MXNet arrays. "several" may depend on the arguments."""

    @property
    def is_pure(self) -> bool:
        """Equal arguments give an equal result, and nothing else happens."""
        return not (self.writes or self.is_random or self.calls_argument or self.effect)


class Layer(NamedTuple):
    """A library's block: a layer, a loss, a cell, a transform or a whole net."""

    name: str
    versions: Versions = BOTH
    parameters: tuple[str, ...] = ()
    parameters_2: tuple[str, ...] | None = None
    is_hybrid: Versions = NEITHER
    is_container: bool = False
    """It runs the blocks or functions that it is given, which must be judged too."""
    has_running_statistics: bool = False
    is_random: bool = False
    """In training or in inference."""
    row_wise: bool = False
    """In inference, with the batch on the first axis."""
    may_return_input: bool = False
    traces: Versions = NEITHER
    """Where hybridizing keeps outputs and gradients, but for the two kinds of exception below.

    That holds with the static flags and with a smaller last batch.
    """
    untraceable_options: tuple[tuple[int, str], ...] = ()
    """Versions and constructor parameters: it does not trace if that one is given and true."""
    needs_states: Versions = NEITHER
    """Where it traces only if every call passes the states."""


class StockLayer(NamedTuple):
    """A layer that is tested inside a net, before and after each other one of its kind."""

    name: str
    versions: Versions = BOTH
    options: tuple[str, ...] = ()
    """The constructor parameters that the test sets. It says nothing about any other."""
    agrees: Versions = NEITHER
    """Where all those nets keep their outputs, gradients and running statistics in a graph."""
    trains_wrongly: Versions = NEITHER
    """Where they keep their outputs, and not their gradients."""
