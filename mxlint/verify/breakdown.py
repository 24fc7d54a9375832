"""Where a program's step goes, studied in a launch of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from mxlint.findings import Trait
from mxlint.source.document import Position
from mxlint.verify import gpu
from mxlint.verify.clocks import choose_pacing, samples_per_step
from mxlint.verify.players import NoMoreSteps, Player, describe_side, start_players, warm_up
from mxlint.verify.probe.messages import WHOLE_RUN, Sampled, TakeTurns, TurnTaken
from mxlint.verify.process import ProgramFailed
from mxlint.verify.programs import UserProgram, shown
from mxlint.verify.reference import original_failed
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import HotLine, Operator, Profile, VerifyError
from mxlint.verify.runner import Runner
from mxlint.verify.schedule import Contender, Schedule, plan
from mxlint.verify.sources import Line, statements_at

TOP_OPERATORS = 6
TOP_LINES, COLDEST_LINE = 5, 0.02
STUDIES = 3
STUDY_SECONDS = 0.4


@dataclass
class Breakdown:
    profile: Profile | None = None
    shares: dict[Line, float] = field(default_factory=dict)
    """Of the step, for each statement that was sampled, with all that it called."""

    def share_of(self, traits: Sequence[Trait], statements: Sequence[Line]) -> float | None:
        """A finding's share of the step, given its rule's traits and its statements."""
        if "costs-in-loading" in traits and self.profile:
            return self.profile.data or None
        return next((self.shares[each] for each in statements if each in self.shares), None)


def study(runner: Runner, rehearsal: Rehearsal) -> Breakdown:
    """As much as the program lasts for: a short one may end before every study is made."""
    breakdown = Breakdown()
    pacing = choose_pacing(rehearsal, rehearsal)
    if pacing is None or (pacing.old.name == WHOLE_RUN and not rehearsal.is_whole):
        return breakdown
    runner.progress("finding where the time goes")
    contender = Contender(rehearsal, pacing.old)
    schedule = plan([contender], contender.steps)
    task = TakeTurns(contender.clock.name, rehearsal.record.process, {}, {}, keeps_own_weights=True)
    try:
        with contextlib.ExitStack() as stack, contextlib.suppress(NoMoreSteps):
            [player] = start_players(stack, runner, [(contender, task)])
            warm_up([player], schedule)
            _fill_in(breakdown, contender, player, schedule)
    except ProgramFailed as failed:
        raise original_failed(failed) from None
    return breakdown


def _fill_in(
    breakdown: Breakdown, contender: Contender, player: Player, schedule: Schedule
) -> None:
    with gpu.watch_use(contender.rehearsal.devices) as gpu_use:
        sampled = _time_and_sample(player, schedule).sampled
    if not sampled or not (total := sum(sampled.parts.values())):
        return
    program, steps = contender.rehearsal.program, schedule.steps
    seconds = median(turn.seconds for turn in player.turns) / steps
    side = describe_side([player], schedule, seconds, samples_per_step([contender]))
    side = dataclasses.replace(side, gpu_use=fmean(gpu_use) if gpu_use else None)
    data, python, compute = (sampled.parts[part] / total for part in ("data", "python", "compute"))
    profile = Profile(side, data, python, compute, lines=tuple(_hot_lines(program, sampled, total)))
    breakdown.profile = profile
    for place, time in sampled.open_lines.items():
        for statement in statements_at(program, [Line.parse(place)]):
            breakdown.shares[statement] = min(
                1.0, breakdown.shares.get(statement, 0) + time / total
            )
    operators = _operators(player.run(steps, study="operators"), steps)
    breakdown.profile = dataclasses.replace(profile, operators=operators)


def _time_and_sample(player: Player, schedule: Schedule) -> TurnTaken:
    """Plain turns, then a sampled one as long as all of them."""
    if player.contender.clock.name == WHOLE_RUN:
        player.turns = [player.run(1, study="lines")]
        return player.turns[0]
    if schedule.most_turns < STUDIES + 1:
        schedule.steps = max(1, int(schedule.most_turns * schedule.steps / (STUDIES + 1)))
    most = max(1, (schedule.most_turns - STUDIES) / 2)
    while True:
        player.turns.append(player.run(schedule.steps))
        seconds = sum(turn.seconds for turn in player.turns)
        if seconds > STUDY_SECONDS or len(player.turns) + 1 > most:
            return player.run(schedule.steps * len(player.turns), "lines")


def _hot_lines(program: UserProgram, sampled: Sampled, total: float) -> Iterator[HotLine]:
    for place, seconds in Counter(sampled.own_lines).most_common(TOP_LINES):
        path, number = Line.parse(place)
        if seconds / total >= COLDEST_LINE and number:
            with contextlib.suppress(VerifyError):  # the file may be gone, or be no source
                document = program.document(path)
                offset = document.offset(Position(number))
                position, source = document.position(offset), document.line_at(offset).strip()
                yield HotLine(shown(path), position.line, position.cell, source, seconds / total)


def _operators(turn: TurnTaken, steps: int) -> tuple[Operator, ...]:
    rows = sorted(turn.operators, key=lambda row: -row.seconds)
    total = math.fsum(row.seconds for row in rows)
    return tuple(
        Operator(operator_label(name), seconds / total, seconds / steps, calls / steps)
        for name, calls, seconds in rows[:TOP_OPERATORS]
        if seconds
    )


def operator_label(name: str) -> str:
    """A static graph runs operators in bulk, and the profiler joins all their names with commas."""
    members = [member for member in name.strip("[]").split(",") if member]
    if len(members) < 2:
        return name
    commonest = Counter(members).most_common(1)[0][0]
    return f"{commonest} + {len(members) - 1} more"
