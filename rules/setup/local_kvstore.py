from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.setup.kvstores import has_sparse_weights, multi_gpu_stores
from mxlint.rule import Violation, note, rule


@rule("MX503", "local-kvstore")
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
