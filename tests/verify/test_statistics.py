import math
import random

import pytest

from mxlint.verify.timing.schedule import Schedule
from mxlint.verify.timing.statistics import estimate, t_quantile


def simulate(rng, speedup, launch_spread, launches):
    """Launch until the verdict is clear, and longer for a close call, as the driver does."""
    taken = []
    for _ in range(2 * launches):
        luck = rng.gauss(0, launch_spread)
        taken.append([(speedup * math.exp(luck + rng.gauss(0, 0.03)), 1.0) for _ in range(8)])
        result = estimate(taken)
        if result.is_clear or (len(taken) >= launches and not result.is_close_call):
            break
    return result


@pytest.mark.parametrize(
    ("confidence", "degrees", "expected"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.99, 5, 4.032), (0.999, 10, 4.587), (0.95, 30, 2.042)],
)
def test_quantiles_match_the_tables(confidence, degrees, expected):
    assert t_quantile(confidence, degrees) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("launch_spread", [0.005, 0.03, 0.1])
def test_luck_of_the_launch_is_seldom_a_verdict(launch_spread):
    rng = random.Random(0)
    verdicts = [simulate(rng, 1, launch_spread, 9).verdict for _ in range(300)]
    assert verdicts.count("faster") + verdicts.count("slower") <= 300 / 40


@pytest.mark.parametrize(
    ("speedup", "launches", "verdict"),
    [(1.1, 9, "faster"), (1.03, 24, "faster"), (0.5, 3, "slower")],
)
def test_true_effects_are_found(speedup, launches, verdict):
    rng = random.Random(0)
    assert sum(simulate(rng, speedup, 0.02, launches).verdict == verdict for _ in range(50)) >= 45


def test_a_certain_gain_under_two_percent_is_no_gain():
    result = estimate([[(1.01 + n / 1e4, 1.0)] for n in range(5)])
    assert result.interval()[0] > 1
    assert result.verdict == "no-gain"


def test_only_a_large_gain_is_clear_after_two_launches():
    assert estimate([[(10.0, 1.0)], [(11.0, 1.0)]]).is_clear
    assert not estimate([[(1.3, 1.0)], [(1.301, 1.0)]]).is_clear


def test_one_launch_proves_only_an_overwhelming_gain():
    result = estimate([[(2.0, 1.0)] * 50])
    assert (result.speedup, result.interval(), result.verdict) == (2, None, "inconclusive")
    assert estimate([[(9.0, 1.0)] * 5]).verdict == "faster"


def test_a_disturbance_is_mended_and_a_recurring_cost_is_kept():
    calm = [(1.0, 1.0)] * 5
    assert estimate([calm, calm, [*calm[:4], (9.0, 1.0)]]).speedup == 1
    assert estimate([[*calm[:4], (6.0, 1.0)]] * 3).speedup == pytest.approx(2)


@pytest.mark.parametrize("available", [2, 3, 10, 60])
def test_turns_fit_into_a_short_program(available):
    schedule = Schedule(available, warm_up=(available - 1) // 5)
    schedule.choose_turn_length([0.001])
    assert schedule.steps >= 1
    assert 1 + schedule.warm_up + int(schedule.most_turns) * schedule.steps <= available
