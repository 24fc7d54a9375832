"""Files as people have them give the findings and fixes of clean ones, and keep their form."""

import ast
import io
import re
import tokenize

import pytest
from marked import CASES, case_id, check, lay_out, sources


def indents(text):
    """The indentation of each line that begins a statement, by its index."""
    found, begins = {}, True
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE:
            begins = True
        elif begins and token.string.strip() and token.type != tokenize.COMMENT:
            found[token.start[0] - 1], begins = token.line[: token.start[1]], False
    return found


def reindented(text, change):
    lines = text.split("\n")
    for index, indent in indents(text).items():
        lines[index] = change(indent) + lines[index].removeprefix(indent)
    return "\n".join(lines)


def with_tabs(text):
    return reindented(text, lambda indent: indent.replace("    ", "\t"))


def with_two_spaces_and_form_feeds(text):
    return reindented(text, lambda indent: indent[::2] or "\f")


def from_windows(text):
    return "\ufeff" + text.rstrip("\n").replace("\n", "\r\n")


FORMS = {
    with_tabs: lambda text: not any(" " in indent for indent in indents(text).values()),
    with_two_spaces_and_form_feeds: lambda text: "\f" in text,
    from_windows: lambda text: text[0] == "\ufeff" and not re.search(r"(?<!\r)\n|\n\Z", text),
}


def meaning(source):
    """The docstring of an added function is indented as the file is, and means the same."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            node.body[0].value.value = ast.get_docstring(node)
    return ast.dump(tree)


def outcome(case, folder, form=str):
    lay_out(case, folder, form)
    select = ("--select", case.parent.name)
    found = [
        (each["path"], each["line"], each["fix"] and each["fix"]["safety"])
        for each in check(folder, *select)
    ]
    if any(safety for *_, safety in found):
        check(folder, *select, "--fix", "--unsafe-fixes")
    return found, [(folder / name).read_bytes() for name in sources(case)]


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_the_form_of_a_file_changes_nothing_and_stays(case, tmp_path):
    expected, clean = outcome(case, tmp_path / "clean")
    for form, is_kept in FORMS.items():
        found, fixed = outcome(case, tmp_path / "проект 1", form)
        assert found == expected, form.__name__
        for ours, theirs in zip(fixed, clean, strict=True):
            assert meaning(ours) == meaning(theirs), form.__name__
            assert not ast.parse(theirs).body or is_kept(ours.decode()), form.__name__
