"""Lengths of axes as products of unknowns, and what a function's reshapes prove about them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass(frozen=True)
class Size:
    """A number times a product of factors, each to some power.

    A string factor is code for a fixed number, such as "self.units". Any other is an unknown.
    """

    powers: frozenset[tuple[Hashable, int]] = frozenset()
    number: Fraction = Fraction(1)

    @staticmethod
    def of(factor: Hashable) -> Size:
        return Size(frozenset({(factor, 1)}))

    @staticmethod
    def unknown() -> Size:
        return Size.of(object())

    def __mul__(self, other: Size) -> Size:
        powers = Counter(dict(self.powers))
        powers.update(dict(other.powers))
        return Size(frozenset(e for e in powers.items() if e[1]), self.number * other.number)

    def __pow__(self, exponent: int) -> Size:
        powers = frozenset((factor, power * exponent) for factor, power in self.powers)
        return Size(powers, self.number**exponent)

    @property
    def code(self) -> str | None:
        """Python code for the size, such as `4 * self.units // self.heads`, if it is fixed."""
        if not all(isinstance(factor, str) for factor, _ in self.powers):
            return None
        numerator = " * ".join(self._factors()) or "1"
        divisors = (self**-1)._factors()
        if len(divisors) > 1:
            return f"{numerator} // ({' * '.join(divisors)})"
        return " // ".join([numerator, *divisors])

    def _factors(self) -> list[str]:
        names = sorted(str(factor) for factor, power in self.powers for _ in range(power))
        return [str(self.number.numerator), *names] if self.number.numerator > 1 else names


ONE = Size()


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


@dataclass(frozen=True, eq=False)
class Shape:
    """The lengths of an array's first axes. Unless `is_whole`, any number of axes may follow."""

    leading: tuple[Size, ...] = ()
    is_whole: bool = False


@dataclass
class Equations:
    """What must be true of the sizes and ranks, if the function runs to its end without error."""

    _values: dict[Hashable, Size] = field(default_factory=dict)
    _ranks: dict[Shape, int] = field(default_factory=dict)

    def copy(self) -> Equations:
        return Equations(dict(self._values), dict(self._ranks))

    def solved(self, size: Size) -> Size:
        """The size with each factor replaced by its value, where that is known."""
        result = Size(number=size.number)
        for factor, power in size.powers:
            value = self.solved(self._values[factor]) if factor in self._values else Size.of(factor)
            result *= value**power
        return result

    def equate(self, left: Size, right: Size) -> None:
        """Record `left == right` by solving for one unknown: `2 * a == b` may give `a = b / 2`."""
        ratio = self.solved(left * right**-1)
        for factor, power in ratio.powers:
            if abs(power) == 1 and not isinstance(factor, str):
                self._values[factor] = Size.of(factor) * ratio**-power
                return

    def set_rank(self, shape: Shape, rank: int) -> None:
        self._ranks[shape] = rank

    def rank(self, shape: Shape) -> int | None:
        return len(shape.leading) if shape.is_whole else self._ranks.get(shape)

    def axis(self, shape: Shape, position: int) -> Size:
        if position < 0:
            position += self.rank(shape) or 0
        is_listed = 0 <= position < len(shape.leading)
        return self.solved(shape.leading[position] if is_listed else Size.of((shape, position)))

    def axes(self, shape: Shape) -> list[Size] | None:
        rank = self.rank(shape)
        return None if rank is None else [self.axis(shape, each) for each in range(rank)]
