"""Which device an array is made on."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event, Within
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Object, Unknown, Value, constant, objects
from mxlint.source import tree


def is_gpu(program: Program, devices: Value | None) -> bool:
    """Whether a device, or one in a list, is a GPU on a machine that has one."""
    return any(_is_gpu(program, each) for each in (devices.contents() if devices else ()))


def _is_gpu(program: Program, device: Value) -> bool:
    if isinstance(device, Unknown):
        made = device.origin
        return made is not None and made.short_name in ("try_gpu", "try_all_gpus")
    if not isinstance(device, Object) or device.kind != "device":
        return False
    if device.api == "mxnet.current_context":
        chosen = default_devices(program, device.origin)
        return any(_is_gpu(program, e) for e in chosen if getattr(e, "api", "") != device.api)
    given = device.origin.args.get(0, "device_type") if device.api == "mxnet.Context" else None
    return device.api == "mxnet.gpu" or constant(given) == "gpu"


def is_on_gpu(program: Program, value: Value) -> bool:
    return any(is_gpu(program, device_of(each)) for each in value.contents())


def device_of(array: Value) -> Value | None:
    """Like `Array.device`, but it also knows a device that is passed by position."""
    if not isinstance(array, Array):
        return None
    made = array.origin
    row = knowledge.function(made.name) if made and made.kind == "call" else None
    if made and row and "ctx" in row.parameters:
        return made.args.get(row.parameters.index("ctx"), "ctx", "device") or array.device
    return array.device


def default_devices(program: Program, event: Event) -> list[Value]:
    """What the program has made the default device by then; nothing if it is still the CPU."""
    for frame in event.frame.chain():
        if isinstance(frame, Within) and isinstance(frame.node, tree.With):
            managers = [each for item in frame.node.items for each in program.values_of(item.value)]
            if chosen := [e for e in managers if objects(e, "device") or _is_gpu(program, e)]:
                return chosen
    earlier = [each for each in default_device_changes(program) if each.index < event.index]
    return [option for each in earlier for value in each.args.all() for option in value.options()]


@once_per_program
def default_device_changes(program: Program) -> list[Event]:
    setters = ("mxnet.test_utils.set_default_context", "mxnet.test_utils.set_default_device")
    return [*program.find("call", *setters), *program.find("store", "default_ctx")]
