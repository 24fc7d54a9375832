from pathlib import Path

import mxlint.rules
import pytest

from mxlint.engine import catalogue
from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings
from mxlint.engine.worker import Worker


class Project:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def path(self, name):
        return str(self.root / name)

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def checker(self, *, jobs=1, noqa=True, watch=True, **flags):
        flags.setdefault("select", ["MX001", "MX9"])
        return Checker(load_settings(self.root, **flags), jobs=jobs, noqa=noqa, watch=watch)

    def brief(self, report):
        return [
            f"{Path(each.path).relative_to(self.root).as_posix()}:{each.line} {each.code}"
            for each in report.diagnostics
        ]

    def found(self, *names, **options):
        report = self.checker(**options).check([self.path(name) for name in names or ["."]])
        assert report.errors == []
        return self.brief(report)


@pytest.fixture
def toy_rules(monkeypatch):
    folders = [*mxlint.rules.__path__, str(Path(__file__).with_name("toy_rules"))]
    monkeypatch.setattr(mxlint.rules, "__path__", folders)
    catalogue.load_rules.cache_clear()
    yield
    catalogue.load_rules.cache_clear()


@pytest.fixture
def loose(tmp_path, toy_rules):
    """A folder that nothing marks as a project."""
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)


@pytest.fixture
def project(loose):
    return loose.write({"pyproject.toml": ""})


@pytest.fixture
def analysed(monkeypatch):
    """The names of the programs that are analysed in this process."""
    names, analyse = [], Worker.analyse

    def counting(worker, job):
        names.append(Path(job.path).name)
        return analyse(worker, job)

    monkeypatch.setattr(Worker, "analyse", counting)
    return names
