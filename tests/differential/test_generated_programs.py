"""Fixes change nothing that a generated program prints or writes, if it meets their assumptions.

`benchmarks/differential.py --first NUMBER --programs 1` repeats one of these and keeps its files.
"""

import pytest
from generator import generate
from trials import fix_graphs, fix_safely, try_program, write_files

SEED = 0
NUMBERS = range(48)
SHOWS_TYPES = {"print_structure", "output_type"}
"""These pieces print what a graph fix is assumed to leave unseen."""


def has_own_forward(program):
    is_own = any("forward(self" in text for text in program.files.values())
    return is_own and SHOWS_TYPES.isdisjoint(program.pieces)


WITH_OWN_FORWARD = [each for each in NUMBERS if has_own_forward(generate(SEED, each))]


@pytest.mark.parametrize("number", NUMBERS)
def test_safe_fixes_do_no_harm(number, tmp_path, runner_for):
    program = generate(SEED, number)
    trial = try_program(program, tmp_path, runner_for(program.version))
    assert not trial.errors
    assert not trial.invalid, trial.invalid
    assert not trial.harm, f"{' '.join(sorted(trial.culprits))} in {tmp_path}: {trial.harm}"


@pytest.mark.parametrize("number", WITH_OWN_FORWARD)
def test_graph_fixes_with_no_open_assumption_do_no_harm(number, tmp_path, runner_for):
    program = generate(SEED, number)
    trial = try_program(program, tmp_path, runner_for(program.version), fix=fix_graphs)
    assert not trial.errors
    assert not trial.invalid, trial.invalid
    assert not trial.harm, f"{' '.join(sorted(trial.culprits))} in {tmp_path}: {trial.harm}"


def test_enough_nets_with_their_own_forward_are_hybridized(tmp_path):
    folders = [write_files(generate(SEED, e).files, tmp_path / str(e)) for e in WITH_OWN_FORWARD]
    fixed = [fix_graphs(folder, ("MX101", "MX102"))[0] for folder in folders]
    assert sum(map(bool, fixed)) >= len(WITH_OWN_FORWARD) / 4


def test_enough_programs_get_a_safe_fix(tmp_path):
    folders = [write_files(generate(SEED, each).files, tmp_path / str(each)) for each in NUMBERS]
    assert sum(bool(fix_safely(folder)[0]) for folder in folders) >= len(NUMBERS) / 3
