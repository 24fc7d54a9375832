"""Mend the options of one `hybridize` call."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.graphs.hybridize_options import Mistake
from mxlint.codemods import edits
from mxlint.findings import Edit, Fix, Note, Span
from mxlint.source import tree

_TURNS_ON = ("the option was meant to take effect, which it has not done so far",)


def mend(call: tree.Call, mistake: Mistake) -> Fix | Note:
    argument = mistake.argument
    name, written = argument.keyword or "", {each.keyword for each in call.args}
    if mistake.kind == "shape alone":
        return _add_static_alloc(call, argument)
    if mistake.kind == "positional":
        return _name_flags(call, argument)
    if mistake.kind == "unknown":
        if not mistake.meant:
            return Note(None, "no fix: no option has a name like this one")
        if mistake.meant in written or any(each.star for each in call.args):
            return Note(None, f"no fix: the call may already pass `{mistake.meant}`")
        keyword = Span(call.module.path, argument.start, argument.start + len(name))
        return Fix(f"spell it `{mistake.meant}`", (Edit(keyword, mistake.meant),), _TURNS_ON)
    if name.startswith("backend"):
        return Note(None, "no fix: without its backend the net would run another graph")
    return _remove(call, argument)


def _add_static_alloc(call: tree.Call, shape: tree.Argument) -> Fix | Note:
    alloc = syntax.argument(call, None, "static_alloc")
    if alloc and not isinstance(alloc.value, tree.Constant):
        return Note(None, "no fix: `static_alloc` is set somewhere else")
    if not isinstance(shape.value, tree.Constant | tree.Name | tree.Attribute):
        return Note(None, "no fix: the value of `static_shape` would be computed twice")
    if alloc:
        change = edits.replace(alloc.value, shape.value.text)
        return Fix("turn `static_alloc` on", (change,), ("`static_shape` is the flag to keep",))
    change = edits.add_arguments(call, [f"static_alloc={shape.value.text}"])
    return Fix("add `static_alloc`", (change,))


def _name_flags(call: tree.Call, second: tree.Argument) -> Fix | Note:
    flags = call.args[call.args.index(second) :]
    if len(flags) > 2 or any(each.keyword or each.star for each in flags):
        return Note(None, "no fix: it is not clear which options are meant")
    names = zip(flags, ("static_alloc=", "static_shape="), strict=False)
    changes = tuple(edits.insert(call.module, each.start, name) for each, name in names)
    return Fix("pass the flags by name", changes, ("the static flags are meant, in this order",))


def _remove(call: tree.Call, argument: tree.Argument) -> Fix | Note:
    position = call.args.index(argument)
    if position:
        start, end = call.args[position - 1].end, argument.end
    else:
        start, end = argument.start, call.args[1].start if call.args[1:] else call.end - 1
    if "#" in call.module.text[start:end]:
        return Note(None, "no fix: a comment would be lost")
    return Fix(f"remove `{argument.keyword}`", (Edit(Span(call.module.path, start, end), ""),))
