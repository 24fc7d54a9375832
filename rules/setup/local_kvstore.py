from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis.events import Event
from mxlint.analysis.interpreter.access import present
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Const, Items, Object, Value, constant
from mxlint.knowledge.symbolic import STARTS_OPTIMISER
from mxlint.rule import Violation, note, rule


class Store(NamedTuple):
    kind: object
    """Such as "local"; `...` when unknown."""
    choice: Event
    """The call that names the kind, or leaves it to the default."""
    gpus: Event
    """The call that makes the GPUs which it serves."""
    is_implicit: bool


def multi_gpu_stores(program: Program) -> list[Store]:
    """The key-value store of each Module and Trainer that may train on several GPUs."""
    found = []
    for call in program.find("method", "fit", "init_optimizer"):
        module = call.receiver
        if not isinstance(module, Object) or module.kind != "module" or module.cls:
            continue
        first = next(e for e in program.done_to(module) if e.called in STARTS_OPTIMISER)
        position = {"Module": 4, "FeedForward": 1}.get(module.name)
        gpus = _several_gpus(module.origin.args.get(position, "context", "ctx"))
        if gpus and call is first:
            given = call.args.get(0 if call.name == "init_optimizer" else 5, "kvstore")
            found.append(_store(call, given, "local", gpus))
    trainers = [each for each in program.of_kind("trainer") if each.name == "Trainer"]
    if trainers and (gpus := _gpus_of_gluon(program)):
        found += [
            _store(each.origin, each.origin.args.get(3, "kvstore"), "device", gpus)
            for each in trainers
        ]
    return found


def _store(call: Event, given: Value | None, default: str, gpus: Event) -> Store:
    # Scripts often pass None in its place when there is one device.
    stores = present(given) if given else []
    made = stores[0].origin if len(stores) == 1 else None
    if made and made.name == "mxnet.kv.create":
        call, given, default = made, made.args.get(0, "name"), "local"
    return Store(constant(given or Const(default)), call, gpus, given is None)


def _gpus_of_gluon(program: Program) -> Event | None:
    placements = program.find("method", "initialize", "reset_ctx", "reset_device")
    placements += program.find("call", "mxnet.gluon.utils.split_and_load")
    lists = (_several_gpus(value) for event in placements for value in event.args.all())
    return next((gpus for gpus in lists if gpus), None)


def _several_gpus(devices: Value | None) -> Event | None:
    for option in devices.each(Items) if devices else ():
        gpus = [e.origin for e in option.contents() if isinstance(e, Object) and e.name == "gpu"]
        if gpus and option.length not in (0, 1):
            return gpus[0]
    return None


@once_per_program
def has_sparse_weights(program: Program) -> bool:
    return any(
        constant(event.args.keywords.get("stype")) == "row_sparse"
        or constant(event.args.keywords.get("sparse_grad")) is True
        for event in program.find("call")
    )


@rule("MX503", "local-kvstore", traits=["costs-only-on-gpu"])
def check(program: Program) -> Iterator[Violation]:
    """Training on several GPUs sums its gradients on the CPU.

    The `local` key-value store copies every gradient from every GPU to main memory, adds them
    there, and copies the result back, in each step. It is the default of `Module.fit`,
    `Module.init_optimizer`, `FeedForward.fit` and `mx.kv.create`; Gluon's Trainer uses it only when
    told to.

    ## Remedy

    Pass `kvstore="device"`, which sums on the GPUs, or `"nccl"` where MXNet is built with it.

    ## When not to apply it

    `device` needs more GPU memory, and gains little where the GPUs cannot reach each other
    directly. With one device the store makes no difference. Models with sparse weights, which
    often belong in main memory, are not reported.
    """
    for store in multi_gpu_stores(program):
        if store.kind in ("local", "local_update_cpu", "local_allreduce_cpu"):
            if has_sparse_weights(program):
                return
            which = "the default kvstore, `local`," if store.is_implicit else "the `local` kvstore"
            yield Violation(
                store.choice,
                f"with several GPUs, {which} copies all gradients to the CPU and back in each step",
                'use the "device" kvstore',
                [note(store.gpus, "training can run on several GPUs")],
            )
