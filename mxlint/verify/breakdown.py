"""Where the original program's step goes, studied in a launch of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field

from mxlint.verify.clocks import WHOLE_RUN, choose_pacing, samples_per_step
from mxlint.verify.process import Message, answers
from mxlint.verify.programs import Statement
from mxlint.verify.recording import Recording
from mxlint.verify.results import Operator, Profile
from mxlint.verify.runner import Runner
from mxlint.verify.timing import Ended, Player, describe_side, plan, warm_up

TOP_OPERATORS = 6
PLAIN_TURNS = 4
SAMPLED_TURNS = 6


@dataclass
class Breakdown:
    profile: Profile | None = None
    shares: dict[Statement, float] = field(default_factory=dict)
    """Of the step, for each watched statement that ran during the study."""


def study(runner: Runner, recording: Recording, watched: list[Statement]) -> Breakdown:
    pacing = choose_pacing(recording, recording)
    if pacing is None:
        return Breakdown()
    schedule = plan(runner, pacing, [(recording, pacing.old)])
    program, breakdown = recording.request.program, Breakdown()
    with runner.launch(program, {"clock": pacing.old.name}, watched) as process:
        if answers([process])[0]["kind"] != "ready":
            return breakdown
        player = Player(process, pacing.old)
        with contextlib.suppress(Ended):
            warm_up([player], schedule)
            # A short program has few steps to share out, and a slow one little time.
            turns = 1 if schedule.prefetch or (player.first_step or 0) > 1 else PLAIN_TURNS
            steps = schedule.steps
            if schedule.most_turns < turns + SAMPLED_TURNS + 2:
                turns, steps = 1, max(1, int(schedule.most_turns * steps / 5))
            schedule = dataclasses.replace(schedule, steps=steps, lead=min(schedule.lead, steps))
            with _gpu_use(recording) as gpu_use:
                if pacing.old.name != WHOLE_RUN:
                    player.turns = [player.run(steps, schedule.lead) for _ in range(turns)]
                sampled_steps = steps * (SAMPLED_TURNS if turns > 1 else 1)
                sampled = player.run(sampled_steps, schedule.lead, "split")
            player.turns = player.turns or [sampled]
            seconds = min(turn["seconds"] for turn in player.turns) / steps
            samples = samples_per_step(recording, pacing, pacing.old)
            side = describe_side([player], schedule, seconds, samples)
            side = dataclasses.replace(side, gpu_use=max(gpu_use, default=None))
            split = sampled["study"]["split"]
            total = sum(split.values())
            if not total:
                return breakdown
            breakdown.profile = Profile(
                side, **{part: time / total for part, time in split.items()}
            )
            _add_shares(breakdown, watched, sampled, total)
            operators = _operators(player.run(steps, study="operators"), steps)
            breakdown.profile = dataclasses.replace(breakdown.profile, operators=operators)
            if watched:
                fenced = player.run(steps, study="statements")
                _add_shares(breakdown, watched, fenced, fenced["seconds"])
    return breakdown


def _add_shares(into: Breakdown, watched: list[Statement], turn: Message, total: float) -> None:
    """Sampling sees a statement that waits, fencing one that queues work: the larger counts."""
    for index, seconds in turn["study"]["statements"]:
        statement = watched[index]
        into.shares[statement] = min(1.0, max(into.shares.get(statement, 0.0), seconds / total))


def _operators(turn: Message, steps: int) -> tuple[Operator, ...]:
    rows = sorted(turn["study"]["operators"], key=lambda row: -row[2])
    total = math.fsum(row[2] for row in rows)
    return tuple(
        Operator(name, seconds / total, seconds / steps, calls / steps)
        for name, calls, seconds in rows[:TOP_OPERATORS]
        if seconds
    )


@contextlib.contextmanager
def _gpu_use(recording: Recording) -> Iterator[list[float]]:
    """Readings from nvidia-smi, from 0 to 1, filled in when the block ends."""
    readings: list[float] = []
    gpus = [d["name"][4:-1] for d in recording.devices if d["name"].startswith("gpu")]
    monitor = None
    if gpus:
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
        with contextlib.suppress(OSError):
            monitor = subprocess.Popen(
                ["nvidia-smi", "-i", gpus[0], *query], stdout=subprocess.PIPE, text=True
            )
    try:
        yield readings
    finally:
        if monitor:
            monitor.terminate()
            readings += [int(w) / 100 for w in monitor.communicate()[0].split() if w.isdigit()]
