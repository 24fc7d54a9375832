"""Which nets are built, loaded or bound anew for each input."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Activation, Event, Frame, Guard, Loop
from mxlint.analysis.graphs.nets import is_loss
from mxlint.analysis.heat import is_net_run, is_update
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Object, Value, constant, objects, sources_of
from mxlint.source import tree

_CHECKPOINT_READERS = knowledge.words("""
    mxnet.model.load_checkpoint mxnet.mod.Module.load mxnet.model.FeedForward.load
    mxnet.gluon.SymbolBlock.imports
""")
_LOADS = knowledge.words("load_parameters load_params load_dict")


class RepeatedSetup(NamedTuple):
    event: Event
    node: tree.Node
    """The call that leads to it from the code that runs the net."""
    verb: str
    run: Event
    cause: Frame


def repeated_setups(program: Program) -> list[RepeatedSetup]:
    runs: dict[Frame, list[Event]] = defaultdict(list)
    for run in program.find("run"):
        if isinstance(run.receiver, Object) and is_net_run(run) and _repeater(program, run):
            for frame in run.frame.chain():
                runs[frame].append(run)
    steps: dict[Frame, list[Event]] = defaultdict(list)
    for event in program.events if runs else ():
        if _verb(event) and (cause := _repeater(program, event)) and cause in runs:
            steps[cause].append(event)
    found: dict[tree.Node, RepeatedSetup] = {}
    for cause, events in steps.items():
        if _is_experiment(program, cause, events):
            continue
        for run in runs[cause]:
            for event in _needless_steps(program, cause, events, run):
                node = _as_seen_from(run, event)
                found.setdefault(node, RepeatedSetup(event, node, _verb(event), run, cause))
    return list(found.values())


def _repeater(program: Program, event: Event) -> Frame | None:
    """What makes this hot, or the loop that hands each input to `predict` as a tiny data set."""
    if cause := program.hot(event):
        return cause
    for loop in program.heat.each_round(event.frame)[:1]:
        calls = (each for each in event.frame.chain(loop) if isinstance(each, Activation))
        may_be_cached = any(each.function and each.function.decorators for each in calls)
        if loop in _loops_wrapping_inputs(program) and not may_be_cached:
            return loop
    return None


@once_per_program
def _loops_wrapping_inputs(program: Program) -> set[Loop]:
    return {
        loop
        for run in program.find("run", "predict")
        for wrapper in objects(run.args.get(0, "X", "eval_data"), "iterator")
        for loop in wrapper.origin.frame.loops[-1:]
        if wrapper.name == "NDArrayIter"
    }


def _verb(event: Event) -> str:
    if event.frame.forward or event.kind not in ("call", "new", "method"):
        return ""
    if event.name in _CHECKPOINT_READERS or event.name in _LOADS:
        return "loaded"
    if event.kind == "method":
        return "bound" if event.name in ("bind", "simple_bind") else ""
    made = [each for each in event.result.contents() if isinstance(each, Block)]
    return "built" if made and made[0].origin is event and not is_loss(made[0]) else ""


def _is_experiment(program: Program, cause: Frame, steps: list[Event]) -> bool:
    """Whether each round has a net of its own: it trains one, or sweeps over files or sizes."""
    events = program.inside(cause)
    if any(is_update(event) or event.name == "fit" for event in events):
        return True
    if not isinstance(cause, Loop):
        return False
    symbols = [each for each in events if each.name.startswith("mxnet.sym.")]
    settings = [
        each
        for event in (*steps, *symbols)
        for value in event.args.all()
        for each in value.contents()
        if not isinstance(each, Array)
    ]
    if cause in sources_of(settings) or any(cause in step.receiver.sources for step in steps):
        return True
    feeds = [event for event in events if event.kind in ("run", "set-item")]
    feeds += [event for event in events if event.name == "mxnet.io.NDArrayIter"]
    inputs = [value for event in (*feeds, *steps) for value in event.args.all()]
    return not isinstance(cause.node, tree.While) and not _varies(inputs, cause)


def _varies(values: list[Value], loop: Loop) -> bool:
    held = [each for value in values for each in value.contents()]
    batches = [each for each in held if isinstance(each, Object) and each.kind == "batch"]
    held += [each for batch in batches for each in batch.attributes["data"].contents()]
    return loop in sources_of(held)


def _needless_steps(program: Program, cause: Frame, steps: list[Event], run: Event) -> list[Event]:
    net = run.receiver
    assert isinstance(net, Object)
    own = [
        step
        for step in steps
        if step.index < run.index
        and (step.receiver is net or step is net.origin or _reads_checkpoint_for(step, net))
    ]
    if not own or _is_kept(program, cause, net):
        return []
    if isinstance(net, Block):
        is_trained = any(_verb(step) == "loaded" or _is_pretrained(step) for step in own)
        own = own[:1] if is_trained else []
    return [step for step in own if not _is_conditional(step, run, cause)]


def _reads_checkpoint_for(step: Event, net: Object) -> bool:
    return step.name == "mxnet.model.load_checkpoint" and not isinstance(net, Block)


def _is_pretrained(step: Event) -> bool:
    return bool(constant(step.args.keywords.get("pretrained", Const(False))))


def _is_conditional(step: Event, run: Event, cause: Frame) -> bool:
    """Whether the net can run without this step, as it does after `if not ready:`."""
    guards = (frame for frame in step.frame.chain(cause) if isinstance(frame, Guard))
    return any(not run.frame.is_inside(guard) for guard in guards)


def _is_kept(program: Program, cause: Frame, net: Object) -> bool:
    """Whether code that can skip the setup keeps the net for later calls."""
    for event in program.inside(cause):
        if event.kind not in ("bind", "store", "set-item"):
            continue
        if net not in event.args.positional[-1].contents():
            continue
        code = lookups.code_around(event.node)
        if not code.has_branches:
            continue
        if event.kind == "bind":
            declared = (e for e in syntax.statements(code.body) if isinstance(e, tree.Simple))
            if any(name.text == event.name for each in declared for name in each.values):
                return True
        elif not (event.receiver.origin and event.receiver.origin.frame.is_inside(cause)):
            return True
    return False


def _as_seen_from(run: Event, step: Event) -> tree.Node:
    """A factory is not at fault; the call that repeats it is."""
    node = step.node
    for frame in step.frame.chain():
        if run.frame.is_inside(frame):
            break
        if isinstance(frame, Activation):
            node = frame.node
    return node
