"""The notation for the parts of generated programs.

A catalogue is text. Each piece starts with a line `== name condition...`, and each of its
sections with a line `@slot`. A condition is a trait that the program must have, `!trait` for one
that it must lack, or `+trait` for one that the piece gives it. `risky` marks a piece that some
naive fix would harm, and `early` a use that may come before training.
`$word` stands for text that depends on the version, the net or the loader.
"""

import re
import textwrap
from typing import NamedTuple


class Piece(NamedTuple):
    name: str
    conditions: frozenset[str]
    sections: dict[str, str]

    def fits(self, traits):
        return all(
            each[1:] not in traits if each[0] == "!" else each in traits
            for each in self.conditions - {"risky", "early"}
            if each[0] != "+"
        )


def catalogue(text):
    pieces = []
    for block in re.split(r"(?m)^== ", text)[1:]:
        title, _, body = block.partition("\n")
        name, *conditions = title.split()
        parts = re.split(r"(?m)^@(\w+)\n", body)
        sections = dict(zip(["code", *parts[1::2]], map(str.rstrip, parts[::2]), strict=True))
        pieces.append(Piece(name, frozenset(conditions), {k: v for k, v in sections.items() if v}))
    return pieces


class Chooser:
    """Draws pieces that fit the program so far. Most are harmless, as in real programs."""

    def __init__(self, rng, traits, risk):
        self.rng, self.traits, self.risk = rng, set(traits), risk
        self.chosen = []

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, pieces):
        fitting = [each for each in pieces if each.fits(self.traits)]
        # Some traits exist only to be used, such as an attribute that a later piece changes.
        sequels = [each for each in fitting if each.conditions & _LEADS]
        fitting = sequels if sequels and self.chance(0.6) else fitting
        is_risky = self.chance(self.risk)
        pool = [each for each in fitting if ("risky" in each.conditions) == is_risky] or fitting
        # A piece that needs a rare trait seldom fits, so it is preferred when it does.
        weights = [4 if each.conditions & _RARE else 1 for each in pool]
        (piece,) = self.rng.choices(pool, weights)
        self.traits |= {each[1:] for each in piece.conditions if each[0] == "+"}
        self.chosen.append(piece.name)
        return piece


_RARE = {"norm", "heads", "recurrent"}
_LEADS = {"scale", "stored", "counted", "staged"}


def indented(text, levels=1):
    return textwrap.indent(text, "    " * levels)


def joined(*parts, gap="\n"):
    return gap.join(filter(None, parts))


def filled(text, words):
    """Replace each `$word`. The later lines of a long one are indented like its first."""

    def fill_line(line):
        margin = "\n" + re.match(" *", line)[0]
        return re.sub(r"\$(\w+)", lambda word: words[word[1]].replace("\n", margin), line)

    while "$" in text:
        text = "\n".join(map(fill_line, text.split("\n")))
    return text
