"""Everything that a net's setup depends on, and what it does besides making the net."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.decorators import unknown_decorators
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.bindings import Variable, is_target, parent_of, variable_of
from mxlint.analysis.flow.reach import code_run_by
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.variation import changes_after
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import is_within, root_of
from mxlint.analysis.values import UNKNOWN, Array, Block, Object, constant
from mxlint.knowledge import loading
from mxlint.knowledge.python import READ_MODES
from mxlint.source import tree

from .detect import RepeatedSetup
from .setup_code import SetupCode, key_for

_NO_EFFECT = "need not run again for each input"


class SetupInputs:
    def __init__(self, program: Program, setup: RepeatedSetup, code: SetupCode) -> None:
        self._program, self._setup, self._parts = program, setup, code.parts
        self.code = dict.fromkeys(code_run_by(program, code.parts))
        self._events = [e for e in program.inside(setup.cause) if e.node in self.code]
        self.settings: list[tree.Node] = []
        """The expressions, also in helpers, that are not known to be the same each time."""
        self.instances: list[tree.Node] = []
        """The objects whose methods the setup calls. Their classes count as settings."""
        self.reads = [each for each in self._events if self._reads_file(each)]
        for node in self.code:
            variable = variable_of(node)
            is_whole = not isinstance(parent_of(node), tree.Attribute)
            if variable and is_whole and not is_target(node) and self._is_outside(node, variable):
                self._add_setting(node)

    def _add_setting(self, node: tree.Node) -> None:
        program, key = self._program, key_for(node)
        call, variable = parent_of(node), variable_of(node)
        is_method = isinstance(call, tree.Call) and call.func is node and key is not node
        is_followed = is_method and call and program.calls_at(call)
        if is_followed and any(isinstance(each, Object) for each in program.values_of(key)):
            self.instances.append(key)
            return
        is_global = variable is not None and variable.binding.is_global
        read = key if is_method and variable_of(key) else node
        if not is_global or any(changes_after(program, read, self._setup.steps[:1])):
            self.settings.append(key)

    def _is_outside(self, node: tree.Node, variable: Variable) -> bool:
        """Whether the variable gets its value outside the setup.

        A helper's parameter does not, since its argument is judged instead; `self.x` may.
        """
        definitions = variable.binding.definitions
        if all(each in self.code for each in definitions):
            return False
        if is_within(self._parts, node):
            assigned = (variable_of(each) for each in self.code if is_target(each))
            own = (e for e in assigned if e and len(e.attributes) <= len(variable.attributes))
            return not any(variable.overlaps(each) for each in own)
        if variable.binding.scope.runs_in.node is not bindings.function_of(node):
            return True
        return bindings.starts_at_self(node) and not self._is_new(node)

    def _is_new(self, node: tree.Node) -> bool:
        """Whether the expression starts at an object that the setup itself has made."""
        root = root_of(node)
        binding = bindings.binding_of(root)
        if binding is None or all(each in self.code for each in binding.definitions):
            return True
        made = [each.origin for each in self._program.values_of(root)]
        return bool(made) and all(each and each.node in self.code for each in made)

    def _reads_file(self, event: Event) -> bool:
        is_ours = event.kind == "call" or isinstance(event.receiver, Object)
        return event.kind in ("call", "method") and is_ours and event.name in loading.FILES_READ

    def outside_stores(self) -> list[tree.Node]:
        """The attributes and items that the setup's helpers assign on objects made before it."""
        stores = []
        for node in filter(is_target, self.code):
            is_output = is_within(self._parts, node) and variable_of(node)
            is_store = isinstance(node, tree.Attribute | tree.Subscript)
            if is_store and not is_output and not self._is_new(node):
                stores.append(node)
        return stores

    def hazards(self) -> Iterator[Hazard]:
        """What would be missed if the setup were skipped."""
        for store in self.outside_stores():
            yield hazard(store, "doubt", "need not be assigned again for each input")
        for node in self.code:
            followed = self._program.calls_at(node)
            is_declaration = isinstance(node, tree.Simple) and node.kind in ("global", "nonlocal")
            is_wrapped = any(unknown_decorators(each.function.node) for each in followed)
            is_unseen = isinstance(node, tree.Call) and not self._program.events_at(node)
            if is_wrapped or (is_unseen and not followed):
                yield hazard(node, "unseen", _NO_EFFECT)
            elif is_declaration and not is_within(self._parts, node):
                yield hazard(node, "doubt", "is not used to change anything")
        for event in self._events:
            if event.kind in ("call", "method", "run") and not self._only_sets_up(event):
                yield hazard(event, "unseen", _NO_EFFECT)
        yield from self._draws()
        yield from self._numbered_names()

    def _only_sets_up(self, event: Event) -> bool:
        """Whether the event has no effect beyond reading files and making the net."""
        owner, rows = event.receiver, rows_for(event)
        if event in self.reads:
            mode = event.args.get(1, "mode") if event.name == "builtins.open" else None
            return mode is None or constant(mode) in READ_MODES
        if event.kind == "run" or event.name in loading.DRAWS_WEIGHTS:
            return isinstance(owner, Object)
        if event.name in loading.READS_OPEN_FILE:
            return any(each.origin in self.reads for each in (owner, *event.args.all()))
        if any(row.is_random or row.effect for row in rows):
            return event.name == "mxnet.current_context"
        if any(row.calls_argument for row in rows) and isinstance(owner, Block):
            return False
        if event.kind == "method":
            is_known = bool(rows) or isinstance(owner, Object | Array) or event.name == "__init__"
            may_write = not rows or any(row.writes for row in rows)
            is_saved = event.name.startswith("save")
            return is_known and not is_saved and (not may_write or self._is_new(event.node))
        is_made = isinstance(event.result, Object) and event.result.kind in ("block", "module")
        is_symbol = isinstance(event.result, Array) and event.result.style == "sym"
        return bool(rows) or is_made or is_symbol or event.name in loading.PLAIN_BUILTINS

    def _numbered_names(self) -> Iterator[Hazard]:
        """Doubts about saved layer names such as `dense3`, which change if fewer nets are built."""
        program = self._program
        builds = [each for each in self._events if isinstance(each.result, Block)]
        for save in program.find("method", *loading.SAVES_LAYER_NAMES):
            net = getattr(save.receiver, "wraps", None) or save.receiver
            if isinstance(net, Block) and order.may_follow(net.origin, builds, UNKNOWN):
                yield hazard(save, "doubt", "may give the layers other numbers")

    def _draws(self) -> Iterator[Hazard]:
        """What changes if the setup no longer draws initial weights for each input."""
        program = self._program
        draws = [each for each in self._events if each.called in loading.DRAWS_WEIGHTS]
        partial = [e for e in self._events if e.args.keywords.get("allow_missing") is not None]
        partial += [e for e in self.reads if e.kind == "method" and e.args.positional[2:]]
        nets = (each.receiver for each in self.reads if isinstance(each.receiver, Block))
        loaded = {part for net in nets for part in net.family()}
        for draw in draws:
            if partial or draw.receiver not in loaded or draw.args.get(3, "force_reinit"):
                yield hazard(draw, "doubt", "may give the same weights each time")
        draws += [each for each in self._events if each.name.startswith("gluoncv.")]
        others = (e for e in program.events if e.node not in self.code and _draws_in_mxnet(e))
        if draws and (other := next((e for e in others if order.may_follow(e, draws)), None)):
            yield hazard(other, "doubt", "may get other random numbers")


def _draws_in_mxnet(event: Event) -> bool:
    is_sampler = event.name.startswith("mxnet.") and knowledge.is_random(event.name)
    return is_sampler or event.name in (*loading.DRAWS_WEIGHTS, *loading.TRAINING_SCOPES)
