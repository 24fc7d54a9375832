import libcst as cst
from libcst.codemod import CodemodContext

from mxlint.codemod import FixCommand

COMMAND = ("libcst.tool", "codemod", "-x", "mxlint.codemod.FixCommand", "--no-format")


def test_the_command_does_what_check_does(project, run):
    train = project / "train.py"
    original = train.read_bytes().replace(b"\n", b"\r\n")
    train.write_bytes(original)
    run("mxlint", "check", "--fix", "--select", "MX104")
    expected = train.read_bytes()
    assert b"static_alloc" in expected
    train.write_bytes(original)
    lossy = original + b"try:\r\n    pass\r\nexcept OSError :\r\n    pass\r\n"
    (project / "lossy.py").write_bytes(lossy)

    result = run(*COMMAND, "--select", "MX104", "--jobs", "1", ".")

    assert result.returncode == 0, result.stderr
    assert train.read_bytes() == expected
    assert (project / "lossy.py").read_bytes() == lossy
    assert "outside the fixes" in result.stderr


def test_a_tree_in_memory_is_fixed_and_the_rest_is_a_warning(project):
    text = "# new\n" + (project / "train.py").read_text("utf-8")
    command = FixCommand(CodemodContext(filename="train.py"))
    code = command.transform_module(cst.parse_module(text)).code
    assert code.startswith("# new\n")
    assert "static_alloc=True" in code

    command = FixCommand(CodemodContext(filename="meter.py"))
    tree = cst.parse_module((project / "meter.py").read_text())
    assert command.transform_module(tree) is tree
    assert "MX201 is not fixed" in command.context.warnings[0]
