"""Whether a net runs often enough for a graph, or the tuning of one, to pay."""

from __future__ import annotations

from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow import order, paths
from mxlint.analysis.flow.bindings import variable_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.graphs.net_uses import events_on, net_uses
from mxlint.analysis.graphs.nets import holders, hybridizations, members, receiver_of
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.source import tree


def calls_with_flags(program: Program, call: Event) -> list[Event]:
    """The calls that give the same net `static_alloc` on every path through this one."""
    net = call.receiver
    others = hybridizations(program).get(net, []) if isinstance(net, Block) else []
    flagged = (each for each in others if "static_alloc" in each.args.keywords)
    return [each for each in flagged if call.frame.is_inside(each.frame)]


def is_never_reused(program: Program, call: Event) -> bool:
    """Whether the graph is only exported, runs a few times, or is replaced before it runs."""
    net = call.receiver
    if not isinstance(net, Block):
        return _is_only_exported(program, call) or _unknown_net_runs_seldom(program, call)
    runs = [each for each in _outer_runs(program, net) if order.may_follow(each, [call])]
    for later in calls_with_flags(program, call):
        if later.index > call.index and not any(run.index < later.index for run in runs):
            return True
    if _is_only_exported(program, call) and not calls_with_flags(program, call):
        # Other nets may share its layers, and have graphs of their own.
        runs = [each for each in runs if each.receiver in holders(program, net)]
        runs = [each for each in runs if each.frame.root is call.frame.root or each.frame.loops]
    if runs and not any(is_net_run(run) or run.frame.in_data for run in runs):
        return True  # it only composes symbols
    if any(_is_repeated(program, run.frame, call.frame) for run in runs):
        return False
    is_served = any(run.frame.root is not call.frame.root for run in runs)
    since = call.index if runs and not call.frame.activation.is_assumed else 0
    return _is_all_seen(program, net, since) or (not is_served and _is_only_exported(program, call))


def runs_seldom(program: Program, block: Block) -> bool:
    """Whether all runs of a block are in sight, and few: a self-test, a converter, a demo."""
    runs = _outer_runs(program, block)
    made = holders(program, block)[-1].origin.frame
    is_few = not any(_is_repeated(program, run.frame, made) for run in runs)
    return is_few and _is_all_seen(program, block) and (bool(runs) or _is_used(program, block))


def _is_used(program: Program, block: Block) -> bool:
    """A net that is only defined is there for other code to import."""
    return any(
        each.use.name in ("summary", "export", "save_parameters")
        for each in net_uses(program, block)
    )


def _outer_runs(program: Program, block: Block) -> list[Event]:
    wholes = dict.fromkeys(e for part in members(program, block) for e in holders(program, part))
    done = (each for whole in wholes for each in program.done_to(whole))
    return list(
        dict.fromkeys(each for each in done if each.kind == "run" and not each.frame.forward)
    )


def _is_repeated(program: Program, run: Frame, since: Frame) -> bool:
    loops = (each for each in run.loops if each not in since.loops)
    is_looped = any(program.heat.kind(each) != "short" for each in loops)
    is_served = run.root is not since.root and run.root.is_assumed
    return is_looped or is_served or run.in_data or run.root.role == "handler"


def _is_all_seen(program: Program, net: Block, since: int = 0) -> bool:
    """Whether no unseen code may run the net from the event at index `since` on.

    Where a function makes its own net and inputs, it does not matter who calls it.
    """
    whole = holders(program, net)[-1]
    maker = whole.origin.frame.activation
    if (maker.is_assumed and maker.function is None) or _has_unseen_owner(program, whole):
        return False
    for each in net_uses(program, whole):
        moments = order.moments(program, each.site)
        if moments and all(index < since and not frame.loops for frame, index in moments):
            continue
        frames = [frame for frame, _ in moments]
        values = program.values_of(each.use.node)
        is_inside = any(e.forward or e.activation.receiver is whole for e in frames)
        if each.role != "block" or is_inside or (values and {net, whole}.isdisjoint(values)):
            continue
        if each.meaning == "unknown" and _hands_over(each.use) and (values or each.use.is_held):
            return False
        if (
            each.meaning == "run"
            and not maker.is_assumed
            and order.unseen_entry(program, each.site)
        ):
            return False
    return True


def _has_unseen_owner(program: Program, net: Block) -> bool:
    """Whether it is an attribute of an object that inherits methods from a class out of sight."""
    owners = (each.receiver for each in program.find("store") if net in each.args.positional)
    classes = (each.cls for each in owners if isinstance(each, Object) and not each.kind)
    bases = (base for cls in classes if cls for base in cls.foreign_bases)
    return any(getattr(base, "library", "") not in ("builtins", "abc") for base in bases)


def _hands_over(use: Use) -> bool:
    return use.kind != "attribute" and not use.name.startswith("builtins.")


def _unknown_net_runs_seldom(program: Program, call: Event) -> bool:
    """For a net that other code makes, and that only this function's variable holds."""
    definitions = paths.definitions_reaching(receiver_of(call))
    if not definitions or not all(isinstance(each, tree.Name) for each in definitions):
        return False
    for use in (use for each in definitions for use in uses_of(program, each)):
        if use.kind in ("unknown", "argument", "child"):
            return False
        is_run = use.kind == "call" or (use.kind == "method" and use.name not in _SETUP)
        moments = order.moments(program, use.site) if is_run else []
        if any(_is_repeated(program, frame, call.frame) for frame, _ in moments):
            return False
    return True


_SETUP = ("collect_params", "initialize", "hybridize", "save_parameters", "load_parameters")


def _is_only_exported(program: Program, call: Event) -> bool:
    net = variable_of(receiver_of(call))
    for export in program.find("method", "export"):
        is_near = export.frame.activation is call.frame.activation and export.index > call.index
        if is_near and variable_of(receiver_of(export)) == net:
            between = program.events[call.index : call.frame.activation.end]
            return not any(
                is_net_run(e) and e.frame.loops[len(call.frame.loops) :] for e in between
            )
    return False


def is_only_a_list(program: Program, blocks: list[Block]) -> bool:
    """Whether containers' layers are only ever taken out and used one by one."""
    used = [event for block in blocks for event in events_on(program, block)]
    runs = [event for event in used if event.kind == "run" or event.name == "unroll"]
    is_called = any(
        e.receiver in blocks or getattr(e.receiver, "part_of", None) in blocks for e in runs
    )
    own = (
        e
        for block in blocks
        for e in net_uses(program, block)
        if block in (program.values_of(e.use.node) or [block])
    )
    is_indexed = any(each.use.kind in ("index", "iterate") for each in own)
    return not is_called and (bool(runs) or is_indexed)
