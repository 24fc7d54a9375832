"""Where the original program's step goes, studied in a launch of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean, median

from mxlint.verify import gpu
from mxlint.verify.clocks import WHOLE_RUN, choose_pacing, samples_per_step
from mxlint.verify.process import Message, answers
from mxlint.verify.programs import Statement
from mxlint.verify.recording import Recording
from mxlint.verify.results import Operator, Profile
from mxlint.verify.runner import Runner
from mxlint.verify.timing import Ended, Player, Schedule, describe_side, plan, warm_up

TOP_OPERATORS = 6
STUDIES = 4
STUDY_SECONDS = 0.4


@dataclass
class Breakdown:
    profile: Profile | None = None
    shares: dict[Statement, float] = field(default_factory=dict)
    """Of the step, for each watched statement that ran during the study."""


def study(runner: Runner, recording: Recording, watched: list[Statement]) -> Breakdown:
    """As much as the program lasts for: a short one may end before every study is made."""
    breakdown = Breakdown()
    pacing = choose_pacing(recording, recording)
    if pacing is None:
        return breakdown
    schedule = plan(runner, pacing, [(recording, pacing.old)])
    launch = runner.launch(recording.request.program, {"clock": pacing.old.name}, watched)
    with launch as process, contextlib.suppress(Ended):
        if answers([process])[0]["kind"] != "ready":
            return breakdown
        player = Player(process, pacing.old)
        warm_up([player], schedule)
        with gpu.watch_use(recording.devices) as gpu_use:
            sampled = _time_and_sample(player, schedule)
        split, steps = sampled["study"]["split"], schedule.steps
        if total := sum(split.values()):
            seconds = median(turn["seconds"] for turn in player.turns) / steps
            samples = samples_per_step(recording, pacing, pacing.old)
            side = describe_side([player], schedule, seconds, samples)
            side = dataclasses.replace(side, gpu_use=fmean(gpu_use) if gpu_use else None)
            shares = {part: time / total for part, time in split.items()}
            breakdown.profile = Profile(side, **shares)
            _add_shares(breakdown, watched, sampled, total)
            operators = _operators(player.run(steps, study="operators"), steps)
            breakdown.profile = Profile(side, **shares, operators=operators)
            if watched:
                fenced = player.run(steps, study="statements")
                _add_shares(breakdown, watched, fenced, fenced["seconds"])
    return breakdown


def _time_and_sample(player: Player, schedule: Schedule) -> Message:
    """Plain turns, then a sampled one as long as all of them."""
    if player.clock.name == WHOLE_RUN:
        player.turns = [player.run(1, study="split")]
        return player.turns[0]
    if schedule.most_turns < STUDIES + 1:
        schedule.steps = max(1, int(schedule.most_turns * schedule.steps / (STUDIES + 1)))
        schedule.lead = 0
    most = max(1, (schedule.most_turns - STUDIES) / 2)
    while True:
        player.turns.append(player.run(schedule.steps, schedule.lead))
        seconds = sum(turn["seconds"] for turn in player.turns)
        if seconds > STUDY_SECONDS or len(player.turns) + 1 > most:
            return player.run(schedule.steps * len(player.turns), schedule.lead, "split")


def _add_shares(into: Breakdown, watched: list[Statement], turn: Message, total: float) -> None:
    """Sampling sees a statement that waits, fencing one that queues work: the larger counts."""
    for index, seconds in turn["study"]["statements"]:
        statement = watched[index]
        into.shares[statement] = min(1.0, max(into.shares.get(statement, 0.0), seconds / total))


def _operators(turn: Message, steps: int) -> tuple[Operator, ...]:
    rows = sorted(turn["study"]["operators"], key=lambda row: -row[2])
    total = math.fsum(row[2] for row in rows)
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
