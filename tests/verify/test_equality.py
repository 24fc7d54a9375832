"""`judge` on rehearsals that are written by hand, so that no MXNet is needed."""

import pytest

from mxlint.verify.evidence.equality import judge
from mxlint.verify.launch.programs import UserProgram
from mxlint.verify.probe.messages import Ended, Printed, ProcessRecord, Rehearse
from mxlint.verify.rehearsal.clocks import Clock
from mxlint.verify.rehearsal.cuts import CutPlan
from mxlint.verify.rehearsal.rehearse import Rehearsal


def rehearsal(*losses, is_finished=True, status=0):
    """A run that makes an update each second, and prints a loss after each."""
    steps = range(1, len(losses) + 1)
    record = ProcessRecord(**dict.fromkeys(ProcessRecord._fields, ()))._replace(
        end=len(losses) + 1,
        ticks={"update": list(steps)},
        counts={"update": len(losses)},
        loops={},
        printed=[Printed(step + 0.5, step, f"loss {losses[step - 1]:.6f}") for step in steps],
    )
    program = UserProgram("train.py", "/project/train.py", "python")
    ending = Ended(is_finished, status, {}, [])
    return Rehearsal(program, Rehearse({}, 10), None, [], ending, record, {}, b"")


def judged(old, new, rerun=None):
    return judge(old, new, CutPlan(), Clock("update"), lambda seeds: [rerun or old])


OLD = rehearsal(0.9, 0.5, 0.3)


@pytest.mark.parametrize("last_loss", [0.3, 0.3001])
def test_results_within_rounding_are_the_same_and_need_no_rerun(last_loss):
    def reruns(seeds):
        pytest.fail("the old program was run again")

    judgement = judge(OLD, rehearsal(0.9, 0.5, last_loss), CutPlan(), Clock("update"), reruns)
    assert (judgement.difference, judgement.doubt) == (None, None)
    equality = judgement.equality
    assert (equality.steps, equality.reached_end) == (3, True)
    assert equality.compared == ("printed text", "exit status")


def test_the_earliest_difference_is_reported():
    judgement = judged(OLD, rehearsal(0.9, 0.6, 0.1))
    found = judgement.difference
    assert (found.what, found.old, found.new) == (
        "printed line 2",
        "loss 0.500000",
        "loss 0.600000",
    )
    assert judgement.difference_time == 2.5


@pytest.mark.parametrize(("loss", "differs"), [(0.504, False), (0.52, True)])
def test_the_old_programs_own_noise_widens_the_tolerance(loss, differs):
    new = rehearsal(0.9, loss, 0.3)
    assert judged(OLD, new).difference
    judgement = judged(OLD, new, rerun=rehearsal(0.9, 0.501, 0.3))
    assert (bool(judgement.difference), judgement.doubt) == (differs, None)


def test_results_that_vary_widely_are_neither_changed_nor_the_same():
    judgement = judged(OLD, rehearsal(0.2, 0.8, 0.6), rerun=rehearsal(0.4, 0.1, 0.7))
    assert judgement.difference is None
    assert "vary too much" in judgement.doubt
    assert "compared loosely" in judgement.notes[0]


def test_programs_with_no_result_are_not_the_same():
    assert "no result" in judged(rehearsal(), rehearsal()).doubt


def test_another_exit_status_is_a_difference():
    assert judged(OLD, rehearsal(0.9, 0.5, 0.3, status=1)).difference.what == "the exit status"


def test_a_program_that_was_stopped_is_compared_as_far_as_it_got():
    judgement = judged(OLD, rehearsal(0.9, 0.5, is_finished=False))
    assert judgement.difference is None
    assert (judgement.equality.steps, judgement.equality.reached_end) == (2, False)
    assert judged(OLD, rehearsal(0.9, 0.5)).difference.what == "printed line 3"
