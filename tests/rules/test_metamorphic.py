"""Comments decide nothing, and neither do the names that the user chose.

`-k MX201` selects one rule's fixtures. A failure names the folder that holds the changed source.
"""

import itertools
import random
import re

import pytest
from disguises import LABEL, bare_code, with_comments, with_new_definitions, with_new_names
from marked import CASES, MARK, case_id, sources

from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings

each_case = pytest.mark.parametrize("case", CASES, ids=case_id)


def texts_of(case):
    return {name: MARK.sub("", path.read_text()) for name, path in sources(case).items()}


def checked(case, texts, folder):
    """The findings of the case's own rule, and the checker that remembers them."""
    for name, text in {**texts, "pyproject.toml": ""}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    checker = Checker(load_settings(folder, select=[case.parent.name], no_cache=True), jobs=1)
    report = checker.check([folder])
    assert not report.errors
    return report.diagnostics, checker


def findings_and_fixes(case, texts, folder, original_offset=lambda name, offset: offset):
    diagnostics, checker = checked(case, texts, folder)
    names = {str(folder / name): name for name in texts}
    findings = [
        (
            str(names[each.path]),
            # A read that spans lines is reported at its method, so only its end is fixed.
            original_offset(names[each.path], each.finding.span.end - 1),
            each.fix.safety if each.fix else "no fix",
            # A message may hold line numbers, and quote code that is now wrapped.
            re.sub(r"[\s\d]", "", each.message),
        )
        for each in diagnostics
    ]
    if any(each.fix for each in diagnostics):
        fixed = checker.fix([folder], unsafe=True)
        assert not fixed.report.errors
        assert not fixed.write()
    return findings, {name: (folder / name).read_text() for name in texts}


@each_case
def test_comments_change_no_finding_and_no_fix(case, tmp_path):
    rng, texts = random.Random(case_id(case)), texts_of(case)
    commented = {name: with_comments(text, rng) for name, text in texts.items()}
    assert all(bare_code(commented[name].text) == bare_code(texts[name]) for name in texts)
    expected, expected_texts = findings_and_fixes(case, texts, tmp_path / "plain")

    folder = tmp_path / "commented"
    found, fixed_texts = findings_and_fixes(
        case,
        {name: each.text for name, each in commented.items()},
        folder,
        lambda name, offset: commented[name].original_offset(offset),
    )

    assert found == expected, f"the findings differ in {folder}"
    for name, text in fixed_texts.items():
        assert bare_code(text) == bare_code(expected_texts[name]), f"the fix differs in {folder}"
        lost = set(LABEL.findall(commented[name].text)) - set(LABEL.findall(text))
        assert not lost, f"comments were lost in {folder / name}"


@each_case
def test_new_names_change_no_finding_and_make_no_fix_safe(case, tmp_path):
    def findings_and_safe_fixes(texts, folder):
        found = checked(case, texts, folder)[0]
        places = [(each.path.removeprefix(str(folder)), each.line) for each in found]
        is_safe = (each.fix and each.fix.safety == "safe" for each in found)
        return places, set(itertools.compress(places, is_safe))

    rng = random.Random(case_id(case))
    texts = {name: bare_code(text) for name, text in texts_of(case).items()}
    expected, expected_safe = findings_and_safe_fixes(texts, tmp_path / "plain")
    for style in ("meaningless", "misleading"):
        renamed = with_new_definitions(texts, rng, style == "misleading")
        for name, text in renamed.items():
            others = "\n".join(renamed[each] for each in renamed if each != name)
            renamed[name] = with_new_names(text, rng, style == "misleading", others)
        found, safe = findings_and_safe_fixes(renamed, tmp_path / style)
        assert found == expected, f"see {tmp_path / style}"
        assert safe <= expected_safe, f"see {tmp_path / style}"
