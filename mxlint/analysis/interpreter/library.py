"""What a call into MXNet or another library gives."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Arguments, Event
from mxlint.analysis.interpreter import gluon, methods, standard
from mxlint.analysis.interpreter.iteration import pair, stream
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.interpreter.waits import holds_data, show
from mxlint.analysis.values import (
    UNKNOWN,
    Api,
    Array,
    Block,
    Items,
    Object,
    Unknown,
    Value,
    constant,
    named,
    sources_of,
)
from mxlint.knowledge import calls
from mxlint.source import tree


def call(machine: Machine, callee: Api, args: Arguments, node: tree.Node) -> Value:
    name = callee.name
    owner, _, short = name.rpartition(".")
    instance = args.positional[0] if args.positional else None
    if short == "__init__" and isinstance(instance, Object):
        rest = Arguments(args.positional[1:], args.keywords, args.is_open)
        return machine.record("method", short, node, instance, rest).result
    if name == f"{knowledge.HYBRID_BLOCK}.forward" and isinstance(instance, Block):
        rest = Arguments(args.positional[1:], args.keywords, args.is_open)
        return methods.call(machine, instance, short, rest, node)
    if name.startswith(f"{knowledge.F}."):
        rest_of_name = name.removeprefix(f"{knowledge.F}.")
        is_numpy = rest_of_name.startswith(("np.", "npx."))
        name = f"mxnet.{rest_of_name}" if is_numpy else f"mxnet.nd.{rest_of_name}"
        event = machine.record("call", name, node, named(knowledge.F), args)
    else:
        event = machine.record("call", name, node, args=args)
    if kind := knowledge.kind_of(name):
        create = _create_block if kind in ("block", "zoo-pair") else _create_object
        event.result = create(machine, kind, event)
    elif callee.library in knowledge.LIBRARIES:
        event.result = _call_mxnet(machine, event, callee.library)
    elif handler := standard.FUNCTIONS.get(name):
        event.result = handler(machine, event)
    else:
        event.result = _call_other(machine, event, callee.library, owner)
    return event.result


def _call_other(machine: Machine, event: Event, library: str, owner: str) -> Value:
    given = event.args.all()
    if owner == "logging" and event.short_name in knowledge.LOG_METHODS - {"debug"}:
        return show(machine, given, event.node, "print")
    if library == "math":
        # These convert their argument with `float()`, which reads an array.
        given = [machine.sync("float", event.node, x) if holds_data(x) else x for x in given]
    if library not in calls.NEVER_RUN_NETS and library not in knowledge.OTHER_ARRAY_LIBRARIES:
        machine.escape(given, event.node)
    sources = sources_of(given)
    if event.name in knowledge.CLOCKS or knowledge.is_host_random(event.name):
        sources |= {event}
    return Unknown(sources, library, event)


def call_unknown(machine: Machine, callee: Value, args: Arguments, node: tree.Node) -> Value:
    """Call an unknown value. If it is given arrays, it is most likely a net: record a run."""
    given = args.all()
    machine.escape(given, node)
    is_foreign = isinstance(callee, Unknown) and callee.library in knowledge.OTHER_ARRAY_LIBRARIES
    is_run = not is_foreign and any(value.each(Array) for value in given)
    event = machine.record("run" if is_run else "call", "", node, callee, args)
    library = callee.library if isinstance(callee, Unknown) and is_foreign else ""
    event.result = Unknown(gluon.output_of(event, given).sources, library, event)
    return event.result


def _create_block(machine: Machine, kind: str, event: Event) -> Value:
    """Create a library's block. For kind "zoo-pair", the result is (block, vocabulary)."""
    model = constant(event.args.get(0, "name"))
    is_plain = kind == "zoo-pair" and isinstance(model, str) and model.startswith("big_rnn")
    is_hybrid = not is_plain and knowledge.is_hybrid(event.name)
    block = machine.create(Block(event.name, event, is_hybrid))
    takes_functions = block.name in ("Compose", "HybridCompose")
    for value in event.args.all():
        children = value.items if isinstance(value, Items) else [value]
        block.added += [child for child in children if takes_functions or child.each(Block)]
    return pair(block, UNKNOWN) if kind == "zoo-pair" else block


def _create_object(machine: Machine, kind: str, event: Event) -> Value:
    instance = machine.create(Object(kind, event.name, event))
    if kind in ("loader", "wrapper"):
        instance.wraps = event.args.get(0, "dataset", "module")
    if kind == "loader":
        gluon.fetch_sample(machine, instance, event.node)
    if kind == "batch":
        for position, field in enumerate(("data", "label")):
            instance.attributes[field] = event.args.get(position, field) or UNKNOWN
    return instance


def _call_mxnet(machine: Machine, event: Event, library: str) -> Value:
    given, short = event.args.all(), event.short_name
    if short == "waitall":
        return machine.sync("waitall", event.node)
    if short == "split_and_load":
        devices = event.args.get(1, "ctx_list", "device_list") or UNKNOWN
        shard = gluon.output_of(event, given[:1])
        shard.device = devices.element() if isinstance(devices, Items) else UNKNOWN
        shards = stream(shard, devices)
        shards.origin = event
        return shards
    if short == "clip_global_norm" and constant(event.args.get(2, "check_isfinite")) is not False:
        return machine.sync("clip_global_norm", event.node, given[0] if given else UNKNOWN)
    if short in knowledge.MAY_HYBRIDIZE:
        machine.escape(given, event.node)
    namespace = event.name.split(".")[1] if "." in event.name else ""
    style = knowledge.ARRAY_NAMESPACES.get(namespace, "nd" if namespace == "image" else "")
    is_helper = namespace == "image" and (short[0].isupper() or "crop" in short)
    if library != "mxnet" or not style or short in knowledge.NOT_ARRAYS or is_helper:
        if short == "save" and style and given:
            machine.sync("save", event.node, given[-1])
        return Unknown(sources_of(given), library, event)
    return _operator_result(event, style)


def _operator_result(event: Event, style: str) -> Value:
    array = gluon.output_of(event, event.args.all())
    if array.style != "sym":
        array.style = style
    is_new = not any(isinstance(value, Array) for value in Items(event.args.all()).contents())
    devices = event.args.positional[1:2] if event.short_name == "array" else []
    devices += [event.args.keywords[key] for key in ("ctx", "device") if key in event.args.keywords]
    if devices:
        array.device = devices[0]
    elif is_new or event.short_name == "array":
        array.device = Object("device", "mxnet.current_context", event)
    if knowledge.is_random(event.name):
        array.sources |= {event}
    if event.short_name in calls.SPLIT_ARRAY:
        position = 1 if event.name == "mxnet.nd.split" else None
        is_single = constant(event.args.get(position, "num_outputs")) == 1
        return array if is_single else Items([array], is_exact=False)
    return array
