"""Give each worker its own random numbers. Gluon's loader has no hook for a worker's start."""

from __future__ import annotations

from mxlint.analysis import lookups, syntax
from mxlint.codemods import edits
from mxlint.codemods.plan import NoFixError
from mxlint.findings import Edit
from mxlint.source import tree

_NAME = "SeededPerWorker"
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
            {mxnet_seed}({numpy_random}.randint(2 ** 31))
        return self._dataset[index]'''
_NEEDS = {
    "getpid": "os.getpid",
    "numpy_random": "numpy.random",
    "mxnet_seed": "mxnet.random.seed",
    "dataset": "mxnet.gluon.data.Dataset",
}


def seed_each_worker(call: tree.Call) -> list[Edit]:
    """Wrap the loader's data set, and define the wrapper after the file's imports."""
    given = syntax.argument(call, 0, "dataset")
    if given is None:
        raise NoFixError(call, "workers would repeat each other's random numbers")
    wrapped = edits.replace(given.value, f"{_NAME}({given.value.text})")
    if _has_wrapper(call.module):
        return [wrapped]
    return [*_definition(call), wrapped]


@lookups.once_per_module
def _has_wrapper(module: tree.Module) -> bool:
    return any(isinstance(each, tree.ClassDef) and each.name == _NAME for each in module.body)


@lookups.once_per_module
def _first_with_loader(module: tree.Module) -> tree.Node | None:
    return next((each for each in module.body if "DataLoader(" in each.text), None)


def _definition(call: tree.Call) -> list[Edit]:
    """The same edits for every loader of a file."""
    module = call.module
    first = _first_with_loader(module) or call
    imports = edits.top_imports(module, min(first.start, call.start) - 1)
    if not imports or edits.fresh_name(module, _NAME) != _NAME:
        raise NoFixError(call, "workers would repeat each other's random numbers")
    following = module.body[module.body.index(imports[-1]) + 1]
    spelt = {key: edits.spell(following, dotted) for key, dotted in _NEEDS.items()}
    text = _CLASS.format(name=_NAME, **{key: name for key, (name, _) in spelt.items()})
    lines = text.replace("    ", edits.indent_step(module)).split("\n")
    gap = module.text[edits.line_end(imports[-1]) : following.start]
    blank_lines = len(gap) - len(gap.lstrip("\n")) - 1
    lines += [""] * max(0, 2 - blank_lines)
    needed = [edit for _, more in spelt.values() for edit in more]
    return [*dict.fromkeys(needed), edits.insert_after(imports[-1], ["", "", *lines])]
