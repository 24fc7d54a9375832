"""Which parts of a net become graphs, which plain blocks could, and what is in the way inside."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.decorators import unknown_decorators
from mxlint.analysis.flow.bindings import binding_of, imported_name
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.interpreter.gluon import forward_of
from mxlint.analysis.nets.structure import parents
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.tracing.traces import Trace, traces
from mxlint.analysis.values import Api, Array, Block, Class, Const, Function, Table, constant, named
from mxlint.knowledge.gluon import LAYER_PACKAGES, OPTIONS_WITHOUT_STRUCTURE, SPECIAL_BLOCK_METHODS
from mxlint.knowledge.net_effects import INPUT_SIZES, LAYERS_WITH_PARAMETERS
from mxlint.knowledge.tracing import ARRAY_ONLY
from mxlint.source import tree

Sites = Collection[tree.Node]
"""Class definitions and `Sequential()` calls that a fix makes hybrid."""


def trace_of(program: Program, block: Block) -> Trace | None:
    forward = forward_of(block)
    return traces(program).get(forward.node) if forward else None


def plain_root(cls: Class) -> Class | None:
    """The class in this one's lineage that names `Block` as its only base."""
    root = cls.lineage[-1]
    return root if root.bases == [named(knowledge.BLOCK)] and len(cls.foreign_bases) == 1 else None


def site_of(block: Block) -> tree.Node | None:
    """The code that would have to change to make this plain block hybrid."""
    if block.cls:
        root = plain_root(block.cls)
        return root.node if root else None
    is_built_here = block.api == knowledge.SEQUENTIAL and block.part_of is None
    return block.origin.node if is_built_here else None


def becomes_graph(program: Program, block: Block, converted: Sites = ()) -> bool:
    if not block.is_hybrid:
        return site_of(block) in converted
    forward = forward_of(block)
    return not (forward and forward.name == "forward" and program.version < (2, 0))


def graphs_in(program: Program, net: Block, converted: Sites = ()) -> list[Block]:
    """The outermost blocks that `net.hybridize()` turns into graphs."""
    found, pending = [], [net]
    for block in pending:
        if becomes_graph(program, block, converted):
            found.append(block)
        else:
            pending += [child for child in block.children() if child not in pending]
    return found


def is_lone_layer(block: Block) -> bool:
    """Whether this is a library's layer of an operator or two. Recurrent ones have many."""
    is_whole = not block.cls and not block.part_of and block.name not in knowledge.CONTAINERS
    return is_whole and block.api.startswith(LAYER_PACKAGES)


def inner_hazards(program: Program, graph: Block) -> list[Hazard]:
    """What is in the way of tracing this block and all below it."""
    family = graph.family()
    known = _judged(program)
    for block in family:
        if block not in known:
            known[block] = list(_own_hazards(program, block))
    found = [each for block in family for each in known[block]]
    if program.version < (2, 0) and any(map(has_deferred_shape, family)):
        found += [each for block in family for each in _unused_children(program, block)]
    return list(dict.fromkeys(found))


@once_per_program
def _judged(program: Program) -> dict[Block, list[Hazard]]:
    """Filled on demand: most blocks are never asked about, and some very often."""
    return {}


def _own_hazards(program: Program, block: Block) -> Iterator[Hazard]:
    made = block.origin
    if trace := trace_of(program, block):
        yield from trace.hazards
    elif block.cls and (
        forward_of(block) or block.api in (knowledge.BLOCK, knowledge.HYBRID_BLOCK, "")
    ):
        yield hazard(made, "unseen", "can be traced")
    if block.is_hybrid is None and not block.part_of:
        yield hazard(made, "unseen", "is a HybridBlock")
    elif not trace and block.api not in (knowledge.BLOCK, knowledge.HYBRID_BLOCK, ""):
        yield from _layer_hazards(program, block)
    if block.cls and (
        any(map(block.cls.find, SPECIAL_BLOCK_METHODS)) or block.cls.foreign_bases[1:]
    ):
        yield hazard(made, "doubt", "is called and hybridized as any block is")
    for cls in block.cls.lineage if block.cls else ():
        for decorator in unknown_decorators(cls.node):
            yield hazard(decorator, "doubt", "leaves the class's forward as it is")
    if block.name == "HybridLambda":
        yield from _lambda_hazards(block)
    if not all(isinstance(each, Block) for value in block.added for each in value.options()):
        yield hazard(made, "unseen", "holds only blocks that can be traced")
    registered = {each for value in block.added for each in value.contents()}
    registered.update(each for value in block.attributes.values() for each in value.each(Block))
    for name, value in block.attributes.items():
        held = value.contents()
        if any(isinstance(each, Block) and each not in registered for each in held):
            yield Hazard(
                made.node, "breaks", f"`{name}` keeps layers in a plain list, unregistered"
            )
    layers = [child for child in block.children() if child.name in INPUT_SIZES]
    prefixes = Counter(constant(each.origin.args.keywords.get("prefix")) for each in layers)
    for prefix, count in prefixes.items():
        if count > 1 and isinstance(prefix, str):
            yield Hazard(made.node, "breaks", f"two layers share the prefix {prefix!r}")


def layer_of(block: Block) -> knowledge.Layer | None:
    """A model zoo's row does not cover the layers or classes that a caller passes in."""
    args = block.origin.args
    is_zoo = ".model_zoo." in block.api
    if is_zoo and any(isinstance(e, Api | Class | Block) for v in args.all() for e in v.contents()):
        return None
    # The user may ask for another model than an option's default.
    name = args.get(0, "name")
    is_fixed = isinstance(name, Const) and not name.is_default
    return knowledge.layer(block.api, constant(name) if is_fixed else None)


def _layer_hazards(program: Program, block: Block) -> Iterator[Hazard]:
    """A library's block traces only if the model says that it was seen to."""
    made, major, layer = block.origin, program.version[0], layer_of(block)
    if block.api == knowledge.SEQUENTIAL or block.is_hybrid is False:
        return
    if layer is None or major not in layer.traces:
        if layer and major in layer.versions and block.api.startswith("mxnet."):
            yield hazard(made, "breaks", "does not compute the same in a graph")
        elif major == 2:
            yield hazard(made, "doubt", "keeps no size of a batch")
        elif _depends_on_options(block):
            yield hazard(made, "doubt", "can be traced, whatever the options make it")
    for version, option in layer.untraceable_options if layer else ():
        position = layer.parameters.index(option) if layer and option in layer.parameters else None
        given = made.args.get(position, option)
        if version == major and given is not None and constant(given) not in (None, False):
            yield hazard(made, "breaks", f"does not compute the same in a graph with `{option}`")


def _depends_on_options(block: Block) -> bool:
    args = block.origin.args
    given = [
        *args.positional,
        *(v for k, v in args.keywords.items() if k not in OPTIONS_WITHOUT_STRUCTURE),
    ]
    is_fixed = (
        (isinstance(each, Const) and not each.is_default) or isinstance(each, Api | Block)
        for value in given
        for each in value.contents()
    )
    return args.is_open or not all(is_fixed) or any(value.options()[1:] for value in given)


def _lambda_hazards(block: Block) -> Iterator[Hazard]:
    function = block.origin.args.get(0, "function")
    row = knowledge.function(f"mxnet.nd.{constant(function)}")
    if row and 1 in row.traces:
        return
    if not isinstance(function, Function):
        yield hazard(block.origin, "doubt", "can be traced")
        return
    inputs = [binding_of(each) for each in function.node.params if not each.kind]
    for node in syntax.walk([function.node]):
        if isinstance(node, tree.Name) and binding_of(node) not in inputs:
            yield hazard(node, "doubt", "stays the same once the net has run")
        elif isinstance(node, tree.IfExp | tree.If | tree.BoolOp):
            yield hazard(node, "doubt", "can be traced")
        if isinstance(node, tree.Attribute) and node.attr in ARRAY_ONLY:
            yield hazard(node, "breaks", "is not known while the net is traced")
        elif isinstance(node, tree.Call) and _is_eager(imported_name(node.func)):
            yield hazard(node, "breaks", "computes outside the graph")
        elif isinstance(node, tree.Subscript) and binding_of(node.value) in inputs:
            yield hazard(node, "breaks", "needs an array")


def _is_eager(name: str) -> bool:
    return name.startswith(("mxnet.nd.", "mxnet.random.")) or knowledge.is_host_random(name)


def has_deferred_shape(block: Block) -> bool:
    """An input size of 0 is the default, and means that the first batch decides."""
    size = None if block.cls else INPUT_SIZES.get(block.name)
    given = block.origin.args.keywords.get(size or "")
    may_be_zero = given is None or any(constant(each) == 0 for each in given.options())
    return size is not None and may_be_zero


def _unused_children(program: Program, block: Block) -> Iterator[Hazard]:
    """MXNet 1.x infers deferred shapes from the graph, and fails on a parameter outside it."""
    trace = trace_of(program, block)
    if trace is None or block.api not in (knowledge.BLOCK, knowledge.HYBRID_BLOCK):
        return
    used = [value for name, value in block.attributes.items() if name in trace.names]
    reachable = {
        each
        for v in used
        for held in v.contents()
        if isinstance(held, Block)
        for each in held.family()
    }
    for name, value in block.attributes.items():
        for child in value.each(Block):
            if not any(each.name in LAYERS_WITH_PARAMETERS for each in child.family()):
                continue
            is_indirect = not trace.names.isdisjoint(("getattr", "_children"))
            if child not in reachable and not is_indirect:
                text = f"the forward never uses `{name}`, so deferred shapes cannot be inferred"
                yield Hazard(child.origin.node, "breaks", text)


def _not_about_arrays(trace: Trace) -> Iterator[Hazard]:
    """A forward that takes or returns other objects cannot be a graph."""
    for call in trace.activations[trace.forward.node]:
        if any(isinstance(each, Table) for value in call.returned for each in value.options()):
            yield Hazard(trace.forward.node, "breaks", "the forward method returns a dictionary")
    for event in trace.events:
        is_member = event.kind in ("attribute", "method") and isinstance(event.receiver, Array)
        if is_member and not any(knowledge.method(kind, event.name) for kind in ("nd", "np")):
            yield hazard(event, "unseen", "is done to an array")


class Conversions:
    """Which classes and `Sequential()` calls can become hybrid, judged over all they build."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.blocks: dict[tree.Node, list[Block]] = defaultdict(list)
        for block in program.blocks:
            if site := site_of(block):
                self.blocks[site].append(block)
        self._blockers: dict[tree.Node, Hazard | None] = {}

    def blocker(self, site: tree.Node) -> Hazard | None:
        """Why the site must stay plain; "unseen" when that is only for lack of knowledge."""
        if site not in self._blockers:
            self._blockers[site] = None  # a class may hold instances of itself
            found = [each for block in self.blocks[site] for each in self._blocking(block)]
            self._blockers[site] = min(found, key=lambda each: not each.is_obstacle, default=None)
        return self._blockers[site]

    def can_convert(self, block: Block) -> bool:
        site = site_of(block)
        return site in self.blocks and site is not None and self.blocker(site) is None

    def is_in_larger_graph(self, site: tree.Node) -> bool:
        """Whether a parent of one of the site's blocks can become hybrid too."""
        above = parents(self._program)
        return any(self.can_convert(e) for each in self.blocks[site] for e in above.get(each, ()))

    def needed_by(self, site: tree.Node) -> list[tree.Node]:
        """The site, and the plain ones below it, which a hybrid parent cannot hold."""
        found = [site]
        for each in found:
            below = (site_of(child) for block in self.blocks[each] for child in block.family())
            found += [inner for inner in dict.fromkeys(below) if inner and inner not in found]
        return found

    def _blocking(self, block: Block) -> Iterator[Hazard]:
        made = block.origin
        for child in block.family()[1:]:
            site = site_of(child)
            if child.is_hybrid is False and site is None:
                yield hazard(child.origin, "breaks", "is not a HybridBlock")
            elif site and (inner := self.blocker(site)):
                yield inner
        for each in inner_hazards(self._program, block):
            # Code that is already hybrid keeps the benefit of the doubt.
            if each.is_obstacle or (each.effect == "unseen" and not self._is_in_hybrid(each)):
                yield each
        trace = trace_of(self._program, block)
        if block.cls is None:
            if not block.added:
                yield hazard(made, "unseen", "is given layers")
        elif trace is None or not any(
            event.result.each(Array) or event.kind == "run" for event in trace.events
        ):
            yield hazard(made, "unseen", "computes with arrays")
        elif (
            block.cls.find("__call__")
            or block.cls.find("hybrid_forward")
            or trace.forward.node.params[1:] == []
        ):
            yield hazard(made, "breaks", "is not called as a HybridBlock is")
        elif sum("forward" in each.members for each in block.cls.lineage) > 1:
            yield hazard(made, "unseen", "overrides a forward method")
        if trace:
            yield from _not_about_arrays(trace)

    def _is_in_hybrid(self, found: Hazard) -> bool:
        around = (
            each for each in syntax.ancestors(found.node) if isinstance(each, tree.FunctionDef)
        )
        return any(each.name == "hybrid_forward" for each in around)


@once_per_program
def conversions(program: Program) -> Conversions:
    return Conversions(program)
