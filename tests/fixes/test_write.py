import os
import subprocess
import sys

import pytest

from mxlint.findings import Edit, Fix, Span
from mxlint.fixes.write import write_changes
from mxlint.source.document import read_document


def plan(*paths):
    old = {str(path): read_document(str(path)) for path in paths}
    return old, {path: read_document(path, b"new\n") for path in old}


def tie(*paths):
    return Fix("tied", tuple(Edit(Span(str(path), 0, 3), "new") for path in paths))


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("a.py", "b.py", "c 中.py")]
    for path in paths:
        path.write_text("old\n")
    return paths


def test_mode_and_symlink_stay(files, tmp_path):
    files[0].chmod(0o751)
    link = tmp_path / "link.py"
    link.symlink_to(files[0])
    assert write_changes(*plan(link), []) == {}
    assert link.is_symlink()
    assert (files[0].read_text(), files[0].stat().st_mode & 0o777) == ("new\n", 0o751)
    assert len(os.listdir(tmp_path)) == 4


def test_a_changed_file_is_left_alone_with_the_files_tied_to_it(files, tmp_path):
    old, new = plan(*files)
    files[1].write_text("edited\n")
    failures = write_changes(old, new, [tie(*files[:2])])
    assert [path.read_text() for path in files] == ["old\n", "edited\n", "new\n"]
    assert "changed while" in failures[str(files[1])]
    assert "b.py" in failures[str(files[0])]
    assert len(os.listdir(tmp_path)) == 3


def test_a_read_only_or_deleted_file_is_left_alone(files):
    old, new = plan(*files[:2])
    files[0].chmod(0o444)
    files[1].unlink()
    failures = write_changes(old, new, [])
    assert "read-only" in failures[str(files[0])]
    assert "no such file" in failures[str(files[1])]
    assert (files[0].read_text(), files[1].exists()) == ("old\n", False)


OUT_OF_SPACE = """
import resource, signal, sys
from mxlint.fixes.write import write_changes
from mxlint.source.document import read_document
path, action = sys.argv[1:]
signal.signal(signal.SIGXFSZ, getattr(signal, action))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
new = read_document(path, b"new\\n" * 9999)
print(write_changes({path: read_document(path)}, {path: new}, []))
"""


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["write fails", "process dies"])
def test_an_interrupted_write_leaves_the_old_file(files, tmp_path, action):
    command = [sys.executable, "-c", OUT_OF_SPACE, files[0], action]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert files[0].read_text() == "old\n"
    if action == "SIG_IGN":
        assert "file too large" in result.stdout
        assert len(os.listdir(tmp_path)) == 3
    else:
        assert result.returncode < 0
