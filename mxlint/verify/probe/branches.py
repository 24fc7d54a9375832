"""The branches of a loop that decide how often its code runs, read from the source."""

import ast
from typing import Any, Iterator, Tuple

_NESTED_LOOPS_AND_SCOPES = (ast.For, ast.AsyncFor, ast.While, ast.FunctionDef, ast.ClassDef)
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


def periodic_branches(loop: Any) -> Iterator[Tuple[ast.If, ast.expr]]:
    """Each `if step % period == 0`, with its period."""
    for branch in _own_statements(loop.body):
        if isinstance(branch, ast.If):
            period = next(filter(None, map(_period, _conditions(branch.test))), None)
            if period:
                yield branch, period


def exit_comparisons(loop: Any) -> Iterator[ast.Compare]:
    """The comparisons that may end the loop: `while step < last`, or `if step == last: break`."""
    tests = [loop.test] if isinstance(loop, ast.While) else []
    for branch in _own_statements(loop.body):
        if isinstance(branch, ast.If) and isinstance(branch.body[-1], (ast.Break, ast.Return)):
            tests.append(branch.test)
    for test in tests:
        for part in _conditions(test):
            if not isinstance(part, ast.Compare):
                continue
            if len(part.ops) == 1 and isinstance(part.ops[0], _ORDERINGS):
                yield part


def _own_statements(block: Any) -> Iterator[ast.AST]:
    """The statements at any depth of a loop's body, except those of inner loops and definitions."""
    for statement in block:
        if not isinstance(statement, _NESTED_LOOPS_AND_SCOPES):
            yield statement
            for field in ("body", "orelse", "finalbody"):
                yield from _own_statements(getattr(statement, field, ()))


def _conditions(test: ast.expr) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        for operand in test.values:
            yield from _conditions(operand)
    else:
        yield test


def _period(condition: ast.expr) -> Any:
    """The `n` of `step % n == 0` or of `not step % n`. None for any other condition."""
    remainder: Any = None
    if isinstance(condition, ast.Compare) and isinstance(condition.ops[0], ast.Eq):
        remainder = condition.left
    elif isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not):
        remainder = condition.operand
    if not (isinstance(remainder, ast.BinOp) and isinstance(remainder.op, ast.Mod)):
        return None
    # The probe evaluates the period a second time, and a call in it might have side effects.
    has_call = any(isinstance(node, ast.Call) for node in ast.walk(remainder.right))
    return None if has_call else remainder.right
