"""Safe fixes change nothing that a generated program prints or writes.

`benchmarks/differential.py --first NUMBER --programs 1` repeats one of these and keeps its files.
"""

import pytest
from generator import generate
from trials import fix_safely, try_program, write_files

SEED = 0
NUMBERS = range(48)


@pytest.mark.parametrize("number", NUMBERS)
def test_safe_fixes_do_no_harm(number, tmp_path, runner_for):
    program = generate(SEED, number)
    trial = try_program(program, tmp_path, runner_for(program.version))
    assert not trial.errors
    assert not trial.invalid, trial.invalid
    assert not trial.harm, f"{' '.join(sorted(trial.culprits))} in {tmp_path}: {trial.harm}"


def test_enough_programs_get_a_safe_fix(tmp_path):
    folders = [write_files(generate(SEED, each).files, tmp_path / str(each)) for each in NUMBERS]
    assert sum(bool(fix_safely(folder)[0]) for folder in folders) >= len(NUMBERS) / 3
