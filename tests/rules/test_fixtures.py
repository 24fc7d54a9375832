import re
from unittest import mock

import pytest
from marked import CASES, MARK, case_id, check, lay_out, sources

from mxlint.engine import graph, programs

each_case = pytest.mark.parametrize("case", CASES, ids=case_id)
# Rules take these names for MXNet's even on an unknown object, so other libraries' stand in.
ONLY_IN_MXNET = {
    "hybridize": "compile",
    "asnumpy": "numpy",
    "asscalar": "item",
    "wait_to_read": "synchronize",
    "as_in_context": "to",
    "set_lr_mult": "scale_rates",
    "MXNET_": "TORCH_",
}


@each_case
def test_reports_the_marked_lines(case, tmp_path):
    code = case.parent.name
    expected = {
        (name.as_posix(), number): mark[2]
        for name, source in sources(case).items()
        for number, line in enumerate(source.read_text().split("\n"), 1)
        if (mark := MARK.search(line)) and code in mark[1]
    }
    found = {
        (each["path"], each["line"]): each["fix"]["safety"] if each["fix"] else "no fix"
        for each in check(lay_out(case, tmp_path / "case"), "--select", code)
    }
    assert sorted(found) == sorted(expected)
    assert found == {place: safety or found[place] for place, safety in expected.items()}


@each_case
@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_is_silent_about_other_libraries(case, library, tmp_path, monkeypatch):
    # The engine analyses only the files that reach MXNet. Here it has to take them all.
    monkeypatch.setattr(graph, "names_mxnet", lambda statement: True)
    spy = mock.Mock(wraps=programs.run_rules)
    monkeypatch.setattr(programs, "run_rules", spy)

    def swap(text):
        text = re.sub(r"\b(mxnet|gluoncv|gluonnlp)\b", library, text)
        return re.sub(rf"\b({'|'.join(ONLY_IN_MXNET)})", lambda name: ONLY_IN_MXNET[name[0]], text)

    assert check(lay_out(case, tmp_path / "case", swap), "--select", "ALL", "--jobs", "1") == []
    assert spy.called


@each_case
def test_fixes_give_the_fixed_source_and_then_settle(case, tmp_path):
    folder = lay_out(case, tmp_path / "case")
    flags = ("--select", case.parent.name, "--fix", "--unsafe-fixes")
    check(folder, *flags)
    once = {name: (folder / name).read_text() for name in sources(case)}
    for name, source in sources(case).items():
        compile(once[name], name, "exec")
        if (fixed := source.with_suffix(".fixed.py")).exists():
            assert once[name] == fixed.read_text()
    check(folder, *flags)
    assert {name: (folder / name).read_text() for name in once} == once


@each_case
def test_no_fix_leaves_a_new_kind_of_finding(case, tmp_path):
    folder = lay_out(case, tmp_path / "case")
    before = {each["code"] for each in check(folder)}
    assert {each["code"] for each in check(folder, "--fix", "--unsafe-fixes")} <= before
