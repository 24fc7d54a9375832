"""Lists of API names live in mxlint/knowledge, and not beside the code that uses them."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLES = (ROOT / "mxlint/knowledge/tables").iterdir()
API_NAMES = {
    re.split(r"[.:]", line.partition("\t")[0])[-1]
    for table in TABLES
    for line in table.read_text().splitlines()
}


def is_list_of_api_names(node):
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("words", "knowledge.words")
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else []
    texts = [str(each.value) for each in items if isinstance(each, ast.Constant)]
    names = (each.rpartition(".")[2] for each in texts)
    return sum(each.isidentifier() and each in API_NAMES for each in names) >= 3


def test_rules_and_codemods_hold_no_list_of_api_names():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for folder in ("rules", "mxlint/codemods")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if is_list_of_api_names(node)
    ]
    assert found == []
