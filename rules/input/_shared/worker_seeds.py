"""Give each worker its own random numbers. Gluon's loader has no hook for a worker's start."""

from __future__ import annotations

from mxlint.analysis.loaders.datasets import written_option
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.plan import Plan

from .batches import dataset_reads

# Without a device, `mx.random.seed` also seeds the GPUs, which a forked process must not touch.
_CLASS = '''\
class {name}({dataset}):
    """Forked workers start with the same random state; this gives each a new one."""

    def __init__(self, dataset):
        self._dataset = dataset
        self._pid = {getpid}()

    def __len__(self):
        return len(self._dataset)

    def __getitem__(self, index):
        if self._pid != {getpid}():
            self._pid = {getpid}()
            {numpy_random}.seed()
            {mxnet_seed}({numpy_random}.randint(2 ** 31), {cpu}())
        return self._dataset[index]'''
_NEEDS = {
    "getpid": "os.getpid",
    "numpy_random": "numpy.random",
    "mxnet_seed": "mxnet.random.seed",
    "cpu": "mxnet.cpu",
    "dataset": "mxnet.gluon.data.Dataset",
}


def seed_each_worker(plan: Plan, program: Program, loader: Object) -> None:
    """Wrap the loader's data set, and define the wrapper after the file's imports."""
    dataset = written_option(loader, "dataset")
    if dataset is None:
        plan.refuse(loader.origin.node, "the data set that needs seeds is not written in the call")
    plan.account_for(dataset_reads(program, loader))
    wrapper = define_helper(plan, dataset, "SeededPerWorker", _CLASS, **_NEEDS)
    plan.replace(dataset.value, f"{wrapper}({dataset.value.text})")
    plan.changes_draws = True
    plan.assume(dataset, "the random augmentation need not repeat from run to run")
