"""What is known about one function, method or layer."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

Versions: TypeAlias = frozenset[int]
"""Major versions of MXNet: 1 stands for 1.9.1, and 2 for 2.0."""
NEITHER: Versions = frozenset()
BOTH: Versions = frozenset({1, 2})

RowWise: TypeAlias = Literal["always", "axis", "never"]
"""Whether each sample (index on axis 0) of the result depends only on that sample of the input.

"axis" means that it does only if an `axis` or `dim` argument leaves out the first axis.
"""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Row(NamedTuple):
    """A function, a method or an attribute. A method's receiver is called "self"."""

    name: str
    versions: Versions = BOTH
    parameters: tuple[str, ...] = ()
    """The positional parameters in order, without the receiver. "*data" takes all the rest."""
    parameters_2: tuple[str, ...] | None = None
    """The parameters on MXNet 2.0, if they differ."""
    symbolic_parameters: tuple[str, ...] | None = None
    """The parameters of the Symbol form on 1.9, or None if there is no such form."""
    is_attribute: bool = False
    waits: Versions = NEITHER
    """The versions on which the call waits for an MXNet array that it is given."""
    aliases_input: bool = False
    """The result may be, hold or share memory with an argument, the receiver or their items."""
    writes: tuple[str, ...] = ()
    """The parameters that it changes in place. An `out` argument is always written too."""
    is_random: bool = False
    calls_argument: bool = False
    """Whether it may call a function that it is given, as `map` does."""
    effect: Literal["", "read", "write", "clock", "state"] = ""
    """What the call touches besides its arguments: input, output, the time, or global state."""
    row_wise: RowWise = "never"
    default_axis: int | None = None
    """The axis that it works along when none is given, if that is known."""
    traces: Versions = NEITHER
    """The versions on which it gives the same values when hybridized, for any batch size."""
    has_dynamic_shape: bool = False
    keeps_shape: bool = False
    """If all the array arguments have one shape, the result has that shape too."""
    rank: Literal["", "same", "reduces", "+1", "1", "2"] = ""
    """The result's rank. "reduces" drops the axes named by `axis`, unless `keepdims` is set."""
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
    """Whether it runs blocks or functions that it is given, which must be judged too."""
    has_running_statistics: bool = False
    is_random: bool = False
    """Whether the layer draws random numbers, in training or in inference."""
    row_wise: bool = False
    """Whether, in inference, each sample's output depends on that sample alone."""
    may_return_input: bool = False
    traces: Versions = NEITHER
    """The versions on which hybridizing keeps outputs and gradients, with or without static flags.

    `untraceable_options` and `needs_states` list the exceptions.
    """
    untraceable_options: tuple[tuple[int, str], ...] = ()
    """Pairs of a version and a constructor option that breaks hybridizing when it is true."""
    needs_states: Versions = NEITHER
    """The versions on which the layer can be hybridized only if every call passes states."""


class StockLayer(NamedTuple):
    """A layer that is tested hybridized in small nets, paired with each other stock layer."""

    name: str
    versions: Versions = BOTH
    options: tuple[str, ...] = ()
    """The constructor parameters that the tests cover. Any other is untested."""
    agrees: Versions = NEITHER
    """The versions on which hybridizing keeps outputs, gradients and running statistics."""
    trains_wrongly: Versions = NEITHER
    """The versions on which hybridizing keeps the outputs but changes the gradients."""
