"""What was written for, or stored by, release 0.1.0 still works."""

import json
import shutil

import pytest
from interface import PARTS, PROJECT, measurement_keys

from mxlint import api
from mxlint.cli import main

RELEASED = json.loads((PROJECT.parent / "interface.json").read_text())
REMOVED = {
    # It was always null. `share_of_step` remains.
    "Measurement.combined.best_possible_speedup",
    "Measurement.results.best_possible_speedup",
    "compare.results.best_possible_speedup",
}
"""Removed on purpose. CHANGELOG.md gives the upgrade step for each."""


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_renamed_or_removed_by_accident(part):
    # The docs show a fix's fields by name only.
    promised = {each for each in RELEASED[part] if ".finding.fix[" not in each}
    assert promised - set(PARTS[part]()) == promised & REMOVED


def test_a_measurement_keeps_its_json_keys(mxnet_python):
    promised = set(RELEASED["measurement"])
    assert promised - set(measurement_keys(mxnet_python)) == promised & REMOVED


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(PROJECT, tmp_path / "project")


def test_its_settings_and_baseline_still_hide_the_accepted_findings(project, capsys):
    assert main(["check", str(project)]) == 0
    assert capsys.readouterr().err == ""
    (project / "mxlint-baseline.json").write_text('{"version": 1, "findings": []}')
    assert {each.code for each in api.check(project).diagnostics} == {"MX101", "MX103", "MX201"}


def test_its_baseline_hides_no_new_finding(project):
    shutil.copy(project / "regression.py", project / "new.py")
    found = api.check(project).diagnostics
    assert {each.path for each in found} == {str(project / "new.py")}
    assert main(["check", str(project)]) == 1
