"""Which device an array is made on, and whether a program keeps to the CPU."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event, Within
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Object, Unknown, Value, constant, objects
from mxlint.knowledge import devices as known
from mxlint.source import tree


def is_gpu(program: Program, devices: Value | None) -> bool:
    """Whether the device, or one in a list, is a GPU. "A GPU if there is one" counts too."""
    return any(_is_gpu(program, each) for each in (devices.contents() if devices else ()))


def _is_gpu(program: Program, device: Value) -> bool:
    if isinstance(device, Unknown):
        return device.origin is not None and device.origin.short_name in known.GPU_IF_THERE_IS_ONE
    if not isinstance(device, Object) or device.kind != "device":
        return False
    if device.api == "mxnet.current_context":
        defaults = default_devices(program, device.origin)
        named = [e for e in defaults if not (isinstance(e, Object) and e.api == device.api)]
        return any(_is_gpu(program, each) for each in named)
    if device.api == "mxnet.Context":
        return constant(device.origin.args.get(0, "device_type")) == "gpu"
    return device.api == "mxnet.gpu"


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
    """The default devices that the program has chosen before this event. Empty means the CPU."""
    for frame in event.frame.chain():
        if isinstance(frame, Within) and isinstance(frame.node, tree.With):
            managers = [each for item in frame.node.items for each in program.values_of(item.value)]
            if chosen := [e for e in managers if objects(e, "device") or _is_gpu(program, e)]:
                return chosen
    earlier = [each for each in default_device_changes(program) if each.index < event.index]
    return [option for each in earlier for value in each.args.all() for option in value.options()]


@once_per_program
def default_device_changes(program: Program) -> list[Event]:
    return [*program.find("call", *known.SET_DEFAULT), *program.find("store", "default_ctx")]


@once_per_program
def runs_on_cpu(program: Program) -> bool:
    """Whether this is a script in which every device that is named is known to be the CPU.

    The user's setting `device = "cpu"` is not enough: a fix must be right on any machine.
    """
    if program.uses_gpu or not program.is_script:
        return False
    if any(isinstance(run.receiver, Unknown) for run in program.find("run")):
        return False
    calls = (*program.find("call"), *program.find("method"))
    return all(_is_cpu(device) for call in calls for device in _devices_given_to(call))


def _devices_given_to(call: Event) -> list[Value]:
    # A Symbol's `bind` takes a device first, and that of a Module takes shapes.
    is_module_bind = call.name == "bind" and isinstance(call.receiver, Object)
    position = None if is_module_bind else known.position_in(call.name)
    given = [value for name, value in call.args.keywords.items() if name in known.KEYWORDS]
    if position is not None:
        given += call.args.positional[position : position + 1]
    return [device for value in given for device in value.contents()]


def _is_cpu(device: Value) -> bool:
    """Whether the device is the CPU. A loader stands for the CPU memory that its batches are in."""
    if isinstance(device, Object):
        return device.api in known.CPUS or device.kind == "loader"
    return constant(device) in (None, "cpu")
