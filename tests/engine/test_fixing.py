HEAD = "import mxnet as mx\n"


def fix(project, *names, **options):
    fixed = project.checker().fix([project.path(name) for name in names or ["."]], **options)
    assert fixed.write() == {}
    return fixed


def test_fixing_goes_on_until_nothing_changes(project):
    project.write({"a.py": HEAD + "mx.old_toy()\r\nmx.toy()"})
    fixed = fix(project, unsafe=True)
    assert project.read("a.py") == HEAD + "mx.toy(1)\r\nmx.toy(1)"
    assert (fixed.counts.total(), fixed.report.diagnostics) == (3, [])
    assert fix(project, unsafe=True).new == {}


def test_unsafe_fixes_wait_for_the_flag_or_the_setting(project):
    project.write({"a.py": HEAD + "mx.old_toy()\nmx.toy()\n"})
    assert project.brief(fix(project).report) == ["a.py:2 MX902"]
    project.write({"pyproject.toml": "[tool.mxlint]\nunsafe-fixes = true"})
    assert project.brief(fix(project).report) == []


def test_nothing_is_written_until_asked(project):
    project.write({"a.py": HEAD + "mx.toy()\n"})
    fixed = project.checker().fix([project.root])
    assert fixed.new[project.path("a.py")].text == HEAD + "mx.toy(1)\n"
    assert project.read("a.py") == HEAD + "mx.toy()\n"
    project.write({"a.py": "edited meanwhile"})
    assert "changed" in fixed.write()[project.path("a.py")]
    assert project.read("a.py") == "edited meanwhile"


def test_hidden_and_unwanted_findings_are_not_fixed(project):
    project.write({"a.py": HEAD + "mx.toy()  # noqa\nmx.toy()\nmx.toy()\n"})
    fix(project, wanted=lambda each: each.line != 3)
    assert project.read("a.py") == HEAD + "mx.toy()  # noqa\nmx.toy()\nmx.toy(1)\n"


def test_a_fix_that_needs_an_unchecked_file_is_left_and_names_it(project):
    project.write(
        {"lib.py": "def f(mx):\n    mx.far()\n", "main.py": HEAD + "import lib\nlib.f(mx)"}
    )
    fixed = fix(project, "lib.py")
    [left] = fixed.report.diagnostics
    assert fixed.new == {} and left.fix is None
    assert "main.py" in left.notes[-1].message
    assert fix(project).counts.total() == 1
    assert project.read("main.py").startswith("# fixed\n") and "far(1)" in project.read("lib.py")


def test_a_fix_that_never_settles_is_an_error_and_is_not_made(project):
    project.write({"a.py": HEAD + "mx.endless()\nmx.toy()\n"})
    fixed = fix(project)
    assert project.read("a.py") == HEAD + "mx.endless()\nmx.toy(1)\n"
    [error] = fixed.report.errors
    assert "MX904" in error and "a.py" in error
