"""Turn plain Blocks and Sequentials into their hybrid kin."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.graphs.parts import conversions, trace_of
from mxlint.analysis.graphs.prefixes import prefixes_to_pin, reliance_on_names
from mxlint.analysis.graphs.tracing import Trace, parameters_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Api, Block, Class, Unknown
from mxlint.codemods import edits
from mxlint.findings import Edit, Span
from mxlint.source import tree

Steps = Iterator[Edit | Hazard]


def convert(program: Program, sites: list[tree.Node]) -> Steps:
    """The edits to class lines, signatures and calls, and what is in their way."""
    pins = prefixes_to_pin(program, sites)
    for site in dict.fromkeys([*sites, *pins]):
        blocks = conversions(program).blocks[site]
        if isinstance(site, tree.ClassDef):
            yield from _class(program, site, blocks)
        elif isinstance(site, tree.Call):
            yield from _sequential(site, site in sites, pins.get(site))
            yield from _type_tests(program, blocks if site in sites else [])
    if unknown := [call for call, prefix in pins.items() if prefix is None]:
        renamed = [block for call in unknown for block in conversions(program).blocks[call]]
        if reliance := reliance_on_names(program, renamed):
            yield hazard(reliance, "silent", "relies on parameter names that would change")
        text = "nothing relies on `sequential` in parameter names (`save_parameters` does not)"
        yield Hazard(unknown[0], "doubt", text)


def _hybrid_name(node: tree.Node, plain: str) -> tuple[str, list[Edit]] | None:
    """How to spell the hybrid kin of the class that `node` names, and the import it needs."""
    hybrid = f"Hybrid{plain}"
    if isinstance(node, tree.Attribute):
        return (f"{node.text.removesuffix(plain)}{hybrid}", []) if node.attr == plain else None
    top_level = lookups.code_of(node.module, None)
    imports = [
        (statement, alias)
        for code in (lookups.code_around(node), top_level)
        for statement in code.imports
        if isinstance(statement, tree.ImportFrom) and statement.source.startswith("mxnet")
        for alias in statement.names
    ]
    for statement, alias in imports:
        if (alias.asname or alias.name) == node.text and alias.name == plain:
            if any(each.text == hybrid for each in statement.names):
                return hybrid, []
            if len(top_level.mentions(node.text)) == 1 and not _is_exported(node):
                return hybrid, [edits.replace(alias, hybrid)]
            is_known = any(each.text == hybrid and each.end < node.start for _, each in imports)
            return hybrid, [] if is_known else [edits.insert(node.module, alias.end, f", {hybrid}")]
    is_starred = node.text == plain and any(alias.name == "*" for _, alias in imports)
    if is_starred:
        return hybrid, []
    return edits.spell(node, f"mxnet.gluon.nn.{hybrid}") if node.text == plain else None


def _is_exported(node: tree.Node) -> bool:
    """Whether other files may get the imported name through this one."""
    return node.module.path.endswith("__init__.py")


def _sequential(call: tree.Call, turns_hybrid: bool, prefix: str | None) -> Steps:
    spelling = _hybrid_name(call.func, "Sequential") if turns_hybrid else (call.func.text, [])
    if spelling is None or (prefix and call.args):
        yield hazard(call, "breaks", "does not spell out what it builds")
        return
    name, imports = spelling
    yield from imports
    if call.args:
        yield edits.replace(call.func, name)
    elif turns_hybrid or prefix:
        # One edit, so that programs which need different prefixes disagree.
        quote = _usual_quote(call.module)
        yield edits.replace(
            call, f"{name}(prefix={quote}{prefix}{quote})" if prefix else f"{name}()"
        )


@lookups.once_per_module
def _usual_quote(module: tree.Module) -> str:
    text = module.text
    return '"' if text.count('"') - 3 * text.count('"""') > text.count("'") else "'"


@once_per_program
def _heirs(program: Program) -> dict[tree.Node, list[Class]]:
    """For each class statement, the classes that it makes and those that inherit from them."""
    return grouped(
        (node, cls) for cls in program.classes for node in {each.node for each in cls.lineage}
    )


def _type_tests(program: Program, blocks: list[Block]) -> Steps:
    for event in program.find("call", "builtins.type"):
        if any(each in blocks for value in event.args.all() for each in value.options()):
            yield hazard(event, "silent", "would become `HybridSequential`")
    for event in program.find("call", "builtins.isinstance"):
        subject, *kinds = event.args.positional or [event.result]
        names = [each.name for kind in kinds for each in kind.contents() if isinstance(each, Api)]
        if knowledge.SEQUENTIAL in names and not any("HybridSequential" in name for name in names):
            if any(each in blocks for each in subject.options()):
                yield hazard(event, "silent", "would become False")
            elif blocks and any(isinstance(each, Unknown) for each in subject.options()):
                yield hazard(event, "doubt", "is not about this net")


def _class(program: Program, definition: tree.ClassDef, blocks: list[Block]) -> Steps:
    base = next(each.value for each in definition.bases if not each.keyword)
    spelling = _hybrid_name(base, "Block")
    if spelling is None:
        yield hazard(base, "breaks", "does not spell out the base class")
        return
    yield edits.replace(base, spelling[0])
    yield from spelling[1]
    for node in syntax.walk(definition.body):
        if (
            isinstance(node, tree.Attribute)
            and node.attr == "__init__"
            and node.value.text == base.text
        ):
            yield edits.replace(node.value, spelling[0])
    built = {cls for block in blocks if block.cls for cls in block.cls.lineage}
    for cls in _heirs(program).get(definition, ()):
        if cls not in built:
            if "forward" in cls.members:
                yield Hazard(cls.node, "breaks", f"`{cls.name}` overrides the forward method")
            yield Hazard(cls.node, "doubt", f"`{cls.name}` holds only hybrid blocks")
    for trace in dict.fromkeys(trace_of(program, block) for block in blocks):
        if trace and trace.needs_renaming:
            yield from _signature(
                trace, [each for each in blocks if trace_of(program, each) is trace]
            )


def _signature(trace: Trace, blocks: list[Block]) -> Steps:
    forward = trace.forward.node
    assert isinstance(forward, tree.FunctionDef)
    yield from _clashes(trace, forward)
    for statement in trace.forward.owner.node.body if trace.forward.owner else ():
        if isinstance(statement, tree.Assign) and re.search(r"\bforward\b", statement.value.text):
            yield hazard(statement, "breaks", "needs the method under its old name")
    start = forward.name_start
    yield Edit(Span(forward.module.path, start, start + len(forward.name)), "hybrid_forward")
    yield edits.insert(forward.module, forward.params[0].end, ", F")
    names = list(dict.fromkeys(name for block in blocks for name in parameters_of(block)))
    stored = (
        target.attr
        for node in syntax.walk(trace.forward.owner.node.body if trace.forward.owner else [])
        if isinstance(node, tree.Assign)
        and re.match(r"self\.params\.get(_constant)?\(", node.value.text)
        for target in node.targets
        if isinstance(target, tree.Attribute)
    )
    is_optional = any(each.default for each in forward.params)
    text = ""
    for name in dict.fromkeys([*names, *stored]):
        is_optional |= not all(_always_has(block, name) for block in blocks)
        text += f", {name}=None" if is_optional else f", {name}"
        if name not in trace.own_parameters and name in trace.words:
            yield Hazard(forward, "breaks", f"this program never creates the parameter `{name}`")
    if text and any(each.kind for each in forward.params):
        yield Hazard(forward, "breaks", "the forward's `*` arguments leave no room for parameters")
    elif text:
        yield edits.insert(forward.module, forward.params[-1].end, text)


def _always_has(block: Block, name: str) -> bool:
    return name in block.attributes and block.stored_under[name] is block.origin.frame.branch


def _clashes(trace: Trace, forward: tree.FunctionDef) -> Steps:
    """Names that the new arguments would shadow."""
    cured = [each for each in trace.hazards if each.cure]
    helpers = [each.node for each in cured if isinstance(each.node, tree.FunctionDef)]
    for definition in (forward, *helpers):
        new = ["F", *(trace.own_parameters if definition is forward else ())]
        calls = {event.node for event in trace.events if event.name.startswith("mxnet.")}
        calls.update(each.node for each in cured if each.cure == "namespace")
        harmless = {
            name
            for call in calls
            if isinstance(call, tree.Call)
            for name in syntax.walk([call.func])
        }
        aliases = {
            target.text
            for node in syntax.walk([definition])
            if isinstance(node, tree.Assign)
            for target in node.targets
            if node.value.text.startswith(f"self.{target.text}.data(")
            and any(each.node is node.value for each in cured)
            and len(re.findall(rf"(?<![.\w]){re.escape(target.text)} *[-+*/]?= ", definition.text))
            == 1
        }
        for node in syntax.walk([definition]):
            name = node.id if isinstance(node, tree.Name) else getattr(node, "name", "")
            is_taken = isinstance(node, tree.Parameter) or (
                node not in harmless and name not in aliases
            )
            if name in new and is_taken:
                yield Hazard(
                    node, "breaks", f"the name `{name}` is taken, and `hybrid_forward` needs it"
                )
