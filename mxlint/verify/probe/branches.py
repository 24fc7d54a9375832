"""The branches of a loop that decide how often its code runs, read from the source."""

import ast
from typing import Any, Iterator, Tuple

_HAVE_PASSES_OF_THEIR_OWN = (ast.For, ast.AsyncFor, ast.While, ast.FunctionDef, ast.ClassDef)
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def periodic_branches(loop: Any) -> Iterator[Tuple[ast.If, ast.expr]]:
    """Each `if step % period == 0`, with its period."""
    for branch in _own_statements(loop.body):
        if isinstance(branch, ast.If):
            periods = (_period(each) for each in _conditions(branch.test))
            period = next(filter(None, periods), None)
            if period:
                yield branch, period


def exit_comparisons(loop: Any) -> Iterator[ast.Compare]:
    """Those that may end the loop, such as `while step < last` or `if step == last: break`."""
    tests = [loop.test] if isinstance(loop, ast.While) else []
    for branch in _own_statements(loop.body):
        if isinstance(branch, ast.If) and isinstance(branch.body[-1], (ast.Break, ast.Return)):
            tests.append(branch.test)
    for each in (condition for test in tests for condition in _conditions(test)):
        if isinstance(each, ast.Compare) and not each.ops[1:] and type(each.ops[0]) in _ORDERINGS:
            yield each


def _own_statements(block: Any) -> Iterator[ast.AST]:
    for statement in block:
        if not isinstance(statement, _HAVE_PASSES_OF_THEIR_OWN):
            yield statement
            for field in ("body", "orelse", "finalbody"):
                yield from _own_statements(getattr(statement, field, ()))


def _conditions(test: ast.expr) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        for each in test.values:
            yield from _conditions(each)
    else:
        yield test


def _period(condition: ast.expr) -> Any:
    remainder: Any = None
    if isinstance(condition, ast.Compare) and isinstance(condition.ops[0], ast.Eq):
        remainder = condition.left
    elif isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
        remainder = condition.operand
    if not (isinstance(remainder, ast.BinOp) and isinstance(remainder.op, ast.Mod)):
        return None
    # The period is worked out a second time, which a call might notice.
    has_call = any(isinstance(each, ast.Call) for each in ast.walk(remainder.right))
    return None if has_call else remainder.right
