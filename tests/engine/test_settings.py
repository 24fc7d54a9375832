import pytest

from mxlint.engine.catalogue import RuleInfo, Selection
from mxlint.engine.errors import UsageError
from mxlint.engine.settings import load_settings

RULES = [
    RuleInfo(code, name, "", "", default=code != "MX109", fixable=False)
    for code, name in [("MX101", "one"), ("MX102", "two"), ("MX109", "shy"), ("MX201", "sync")]
]
TABLE = '# é\n[tool.mxlint]\nselect = ["MX1"]\nmxnet-version = "1.5.1"\n'


def settings_from(tmp_path, text, **flags):
    (tmp_path / "pyproject.toml").write_text(f"[tool.mxlint]\n{text}")
    return load_settings(tmp_path, **flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_settings_as_other_tools_save_them(tmp_path, encoding, end):
    (tmp_path / "pyproject.toml").write_bytes(TABLE.replace("\n", end).encode(encoding))
    settings = load_settings(tmp_path / "sub" / "a.py")
    assert (settings.root, settings.select) == (str(tmp_path), ("MX1",))
    assert settings.mxnet_version == (1, 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_setting_keeps_its_accents(tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_text('[tool.mxlint]\nexclude = ["données"]', encoding)
    assert load_settings(tmp_path).exclude == ("données",)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "gbk", "shift-jis"])
def test_requirements_as_powershell_and_editors_save_them(tmp_path, encoding, capfd):
    (tmp_path / "requirements.txt").write_text("# 深度、学\r\nmxnet==1.5.1\r\n", encoding)
    assert settings_from(tmp_path, "select = ['MX1']").mxnet_version == (1, 5)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("selct = []", "selct: unknown setting; did you mean 'select'"),
        ("target-version = '1.9'", "did you mean 'mxnet-version'"),
        ("select = 101", "select must be a list of strings, not 101"),
        ("mxnet-version = 'new'", "an MXNet version such as"),
        ("force-exclude = 'yes'", "true or false"),
        ("device = 'tpu'", "auto, cpu"),
        ("per-file-ignores = ['a.py']", "a table such as"),
        ("select = [", "not valid TOML"),
        ("no-cache = true\nno_cache = false", "set twice"),
        ("[tools.mxlint]", r"must be spelled \[tool.mxlint\]"),
        ("select = ['MX1O1']", "unknown rule 'MX1O1'; did you mean 'MX101'"),
        ("per-file-ignores = { 'a.py' = ['snyc'] }", "did you mean 'sync'"),
    ],
)
def test_a_bad_setting_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(UsageError, match=f"pyproject.toml.*{message}"):
        Selection(settings_from(tmp_path, text), RULES)


def test_a_broken_pyproject_that_is_not_about_mxlint_is_no_error(tmp_path):
    (tmp_path / "pyproject.toml").write_text("{{ template }}")
    assert load_settings(tmp_path).file is None


def test_an_inner_project_inherits_settings_within_one_repository(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TABLE)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "setup.py").touch()
    assert load_settings(tmp_path / "inner")[:3:2] == (str(tmp_path / "inner"), ("MX1",))
    (tmp_path / "inner" / ".git").mkdir()
    assert load_settings(tmp_path / "inner").select is None


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("", {}, "101 102 201"),
        ("", {"select": ["MX1"]}, "101 102"),
        ("", {"select": ["all"]}, "101 102 109 201"),
        ("", {"select": ["mx101, sync"], "extend_select": ["MX109"]}, "101 109 201"),
        ("", {"ignore": ["MX1"]}, "201"),
        ("", {"select": ["MX101"], "ignore": ["MX1"]}, "101"),
        ("", {"select": ["MX1"], "ignore": ["MX1"]}, ""),
        ("select = []", {}, ""),
        ("ignore = ['MX101']", {"ignore": ["MX102"]}, "201"),
        ("ignore = ['MX101']", {"select": ["MX1"]}, "101 102"),
        ("select = ['MX2']\nignore = ['MX101']", {"extend_select": ["MX101"]}, "101 201"),
        ("extend-select = ['shy']", {"ignore": ["MX1"]}, "201"),
    ],
)
def test_selection(tmp_path, text, flags, expected):
    codes = Selection(settings_from(tmp_path, text, **flags), RULES).codes
    assert " ".join(sorted(code[2:] for code in codes)) == expected


def test_per_file_ignores(tmp_path):
    text = "per-file-ignores = { 'tests' = ['MX1'], 'demo_*.py' = 'ALL' }"
    selection = Selection(settings_from(tmp_path, text), RULES)
    assert selection.codes_for(str(tmp_path / "tests/a/b.py")) == {"MX201"}
    assert selection.codes_for(str(tmp_path / "x/demo_1.py")) == set()
    assert len(selection.codes_for(str(tmp_path / "a.py"))) == 3


@pytest.mark.parametrize(
    ("name", "text", "version"),
    [
        ("requirements.txt", "numpy==1.2\nmxnet-cu101mkl == 1.5.1.post0  # gpu", (1, 5)),
        ("requirements-dev.txt", "mxnet>=1.1,<1.3", (1, 2)),
        ("requirements.txt", "mxnet<1.3.1", (1, 3)),
        ("requirements.txt", "mxnet<2", (1, 9)),
        ("requirements.txt", "mxnet~=1.2.0", (1, 2)),
        ("requirements.txt", "mxnet>=2.0.0b1", (2, 0)),
        ("requirements.txt", "mxnet>=1.1", None),
        ("requirements.txt", "# mxnet==1.1\nkeras-mxnet==2.2.4\nmxnet", None),
        ("setup.py", "setup(install_requires=['six', 'mxnet==1.4.*', 'b>=2'])", (1, 4)),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmxnet = "^1.6"', (1, 9)),
        ("pyproject.toml", '[tool.poetry.dependencies]\nmxnet = "~1.6"', (1, 6)),
        ("requirements.txt", "mxnet<1.9,!=1.8.0", (1, 7)),
        ("requirements.txt", "mxnet-cu102==1.7.0b20200813 --hash=sha256:1a", (1, 7)),
        ("requirements.txt", "mxnet==1.x.y", None),
        ("setup.py", '"""Tested with:\nmxnet==1.2\n"""', None),
        ("Pipfile", 'mxnet = {version = "==1.6.0"}', (1, 6)),
        ("environment.yml", "dependencies:\n  - mxnet=1.2.1=py36", (1, 2)),
    ],
)
def test_the_version_comes_from_the_requirements_unless_it_is_set(tmp_path, name, text, version):
    (tmp_path / ".git").mkdir()
    (tmp_path / name).write_text(text)
    assert load_settings(tmp_path).mxnet_version == version
    assert load_settings(tmp_path, mxnet_version="1.7").mxnet_version == (1, 7)


def install(prefix, name):
    (prefix / "lib/python3.8/site-packages" / name).mkdir(parents=True)
    (prefix / "pyvenv.cfg").touch()


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("mxnet-1.9.1.dist-info", (1, 9)),
        ("mxnet_cu112-2.0.0b1.dist-info", (2, 0)),
        ("mxnet_cu101mkl-1.5.1.post0.dist-info", (1, 5)),
        ("mxnet-1.2.1-py3.6.egg-info", (1, 2)),
        ("mxnet_model_server-1.0.8.dist-info", None),
    ],
)
def test_the_version_comes_from_the_projects_environment(tmp_path, name, version):
    install(tmp_path / ".venv", name)
    assert settings_from(tmp_path, "").mxnet_version == version


def test_requirements_outrank_the_projects_environment_and_that_the_active_one(
    tmp_path, monkeypatch
):
    project = tmp_path / "project"
    project.mkdir()
    install(tmp_path / "active", "mxnet-1.6.0.dist-info")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "active"))
    assert settings_from(project, "").mxnet_version == (1, 6)
    install(project / "env", "mxnet-1.5.1.dist-info")
    assert load_settings(project).mxnet_version == (1, 5)
    install(project / "env2", "mxnet-2.0.0b1.dist-info")
    assert load_settings(project).mxnet_version == (1, 6)
    (project / "requirements.txt").write_text("mxnet==1.4.1")
    assert load_settings(project).mxnet_version == (1, 4)
