from mxlint.engine.merge import ProgramClaims, merge
from mxlint.findings import Assumption, Claims, Edit, Finding, Fix, Note, Quiet, Severity, Span

SITE = Span("lib.py", 0, 1)
SHARED = Edit(SITE, "x")


def reporting(name, *edits, **fields):
    finding = Finding("MX901", SITE, name, "", fix=Fix("mend", (SHARED, *edits)), **fields)
    return ProgramClaims(Claims((finding,)), {"lib.py", name})


def objecting(**fields):
    return ProgramClaims(Claims(quiet=(Quiet("MX901", SITE, **fields),)), {"lib.py"})


def insertion(path, offset):
    return Edit(Span(path, offset, offset), "y")


def test_another_program_may_silence_a_finding_drop_its_fix_or_make_that_unsafe():
    assert merge([reporting("a.py"), objecting()]) == []
    [found] = merge([reporting("a.py"), objecting(obstacle=Note(None, "no"))])
    assert (found.fix, found.notes) == (None, (Note(None, "no"),))
    [found] = merge([reporting("a.py"), objecting(assumption="luck")])
    assert found.fix == Fix("mend", (SHARED,), (Assumption("luck"),))


def test_edits_that_each_program_makes_in_its_own_file_stay_safe():
    programs = [reporting(name, insertion(name, 5)) for name in ("a.py", "b.py")]
    [found] = merge(programs)
    assert (len(found.fix.edits), found.fix.safety) == (3, "safe")


def test_an_edit_to_shared_code_that_one_program_has_not_judged_is_unsafe():
    [found] = merge([reporting("a.py", insertion("lib.py", 5)), reporting("b.py")])
    assert (len(found.fix.edits), found.fix.safety) == (2, "unsafe")


def test_the_most_severe_wording_is_kept():
    [found] = merge([reporting("a.py", severity=Severity.SMALL), reporting("b.py")])
    assert (found.message, found.severity) == ("b.py", Severity.LARGE)


def test_a_program_that_runs_the_code_without_judging_the_fix_makes_it_unsafe():
    bystander = ProgramClaims(Claims(ran=(Span("lib.py", 0, 9),)), {"lib.py"}, "b.py")
    elsewhere = ProgramClaims(Claims(ran=(Span("lib.py", 5, 9),)), {"lib.py"}, "c.py")
    [found] = merge([reporting("a.py"), bystander, elsewhere])
    assert found.fix.assumptions == ("it also suits b.py, which runs this code",)


def test_programs_that_disagree_settle_for_the_modest_edits():
    bold = Fix("mend", (Edit(SITE, "bold"),), modest_edits=(SHARED,))
    first = ProgramClaims(Claims((Finding("MX901", SITE, "", "", fix=bold),)), {"lib.py"})
    assert merge([first])[0].fix.edits == bold.edits
    assert merge([first, reporting("b.py")])[0].fix == Fix("mend", (SHARED,))
