import os
from pathlib import Path


def checked(project, *names, **flags):
    report = project.checker(**flags).check([project.path(name) for name in names or ["."]])
    return [Path(path).relative_to(project.root).as_posix() for path in report.files]


def test_environments_hidden_folders_and_aliases_are_skipped(project):
    skipped = [".tox/a.py", "e/pyvenv.cfg", "e/a.py", "x/site-packages/a.py", "a.txt", "._a.py"]
    project.write(dict.fromkeys([*skipped, "a.py", "mon dossier/网.py"], ""))
    os.symlink("a.py", project.path("alias.py"))
    os.symlink("user@host", project.path(".#a.py"))
    assert checked(project) == ["a.py", "mon dossier/网.py"]


def test_an_extension_in_capitals_counts(project):
    assert checked(project.write({"A.PY": "", "N.IPYNB": ""})) == ["A.PY", "N.IPYNB"]


def test_gitignore_files_nest_and_malformed_lines_are_skipped(project):
    project.write(dict.fromkeys(["a.py", "gen_a.py", "s/gen_b.py", "s/gen_c.py", "out/a.py"], ""))
    project.write(
        {".gitignore": "\ufeffgen_*\r\n!\r\nx\\\r\n/out/\r\n", "s/.gitignore": "!gen_b.py"}
    )
    assert checked(project) == ["a.py", "s/gen_b.py"]
    assert checked(project, "out", "gen_a.py") == ["gen_a.py", "out/a.py"]
    assert len(checked(project, respect_gitignore=False)) == 5


def test_named_files_are_excluded_only_by_force(project):
    project.write(dict.fromkeys(["a.py", "old/b.py", "s/old/c.py", "s/x_pb2.py"], ""))
    project.write({"pyproject.toml": "[tool.mxlint]\nexclude = ['.\\old', '*_pb2.py']"})
    assert checked(project) == ["a.py", "s/old/c.py"]
    assert checked(project, "old/b.py") == checked(project, "old") == ["old/b.py"]
    assert checked(project, "old/b.py", "old", "a.py", force_exclude=True) == ["a.py"]
    assert checked(project, extend_exclude=["s"]) == ["a.py"]


def test_naming_an_excluded_folder_leaves_the_other_patterns_in_force(project):
    project.write({"old/a.py": "", "old/a_pb2.py": "", ".gitignore": "old\n*_pb2.py\n"})
    assert checked(project, "old") == ["old/a.py"]


def test_a_flags_pattern_may_start_at_the_working_directory(loose, monkeypatch):
    loose.write(dict.fromkeys(["a.py", "s/t/b.py"], ""))
    monkeypatch.chdir(loose.root.parent)
    for pattern in ("t", "s/t", "project/s/t", loose.path("s/t")):
        assert checked(loose, exclude=[pattern]) == ["a.py"]
