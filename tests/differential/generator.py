"""Compose a seeded, ordinary-looking MXNet program from a net, a loader, loops and uses."""

import json
import random
import re
from collections import defaultdict
from typing import NamedTuple

from loaders import LOADERS
from loops import IN_TRAINING, INFERENCE, JUMPS, UPDATES
from nets import draw_net
from pieces import Chooser, filled, indented, joined
from uses import ROUTES, USES

INTERFACE_WORDS = {
    "nd": {
        "imports": "import mxnet as mx\nimport numpy as np\n"
        "from mxnet import autograd, gluon, nd\nfrom mxnet.gluon import nn",
        "xp": "nd",
        "op": "nd",
        "nn_op": "nd",
        "onp": "np",
        "item": "asscalar",
        "waitall": "nd.waitall",
        "concat": "nd.concat",
    },
    "np": {
        "imports": "import mxnet as mx\nimport numpy as onp\n"
        "from mxnet import autograd, gluon, np, npx\nfrom mxnet.gluon import nn",
        "xp": "np",
        "op": "np",
        "nn_op": "npx",
        "onp": "onp",
        "item": "item",
        "waitall": "npx.waitall",
        "concat": "np.concatenate",
    },
}
VERSION_WORDS = {
    "1.9": {"parameter": "self.params.get", "parameters": "net.collect_params()"},
    "2.0": {"parameter": "gluon.Parameter", "parameters": "net"},
}
RELEASES = {"1.9": "1.9.1", "2.0": "2.0.0b1"}
STANDARD_MODULES = "contextlib|copy|functools|io|json|pickle|random|sys|time|types"
LAYOUTS = ["script", "main", "functions", "class", "modules", "notebook"]
OPTIMIZERS = [
    '"sgd", {"learning_rate": 0.03}',
    '"sgd", {"learning_rate": 0.02, "momentum": 0.5}',
    '"sgd", {"learning_rate": 0.03, "wd": 0.05}',
]
DATA = """\
mx.random.seed($seed)
$onp.random.seed($seed)
random.seed($seed)
ctx = mx.cpu()
rng = $onp.random.RandomState($seed)
$rows
rows = rows.astype("float32")
targets = $onp.sin(rows.reshape(len(rows), -1)[:, :3].sum(axis=1, keepdims=True))
X, Y = $xp.array(rows), $xp.array(targets)
loss_fn = gluon.loss.L2Loss()"""
REPORT = 'print("final %.4f" % loss_fn(net(X)$out, Y).mean().$item())'


class Program(NamedTuple):
    version: str
    files: dict[str, str]
    scripts: list[str]
    """What to run, in order: `main.py`, or cells such as `main.ipynb#2`."""
    pieces: list[str]


def generate(seed, number):
    """The same arguments always give the same program."""
    return _Composer(random.Random(f"{seed}/{number}")).program()


class _Composer:
    def __init__(self, rng):
        self.rng = rng
        dialects = [("1.9", "nd"), ("1.9", "np"), ("2.0", "np")]
        ((self.version, self.interface),) = rng.choices(dialects, [6, 1, 3])
        self.layout = rng.choice(LAYOUTS)
        traits = {f"v{self.version[0]}", self.interface}
        # Some of Gluon 1.9's helpers reject NumPy-style arrays.
        traits |= {"early_np"} if traits == {"v1", "np"} else set()
        traits |= {"training"} if rng.random() < 0.75 else set()
        traits |= {"function"} if self.layout in ("functions", "class", "modules") else set()
        self.choose = Chooser(rng, traits, risk=rng.choice([0.1, 0.3, 0.5]))
        self.slots = defaultdict(list)
        self.words = {}

    def program(self):
        rng, choose = self.rng, self.choose
        net = draw_net(choose)
        loader = choose.pick(LOADERS).sections
        self.words = {
            **INTERFACE_WORDS[self.interface],
            **VERSION_WORDS[self.version],
            **net.words,
            "seed": str(rng.randrange(100)),
            "count": rng.choice(["80", "80", "77"]),
            "rows": net.data,
            "batches": loader["batches"],
        }
        trains = "training" in choose.traits
        if trains:
            self._add(choose.pick(UPDATES))
            for piece in self._several(IN_TRAINING, rng.randint(0, 3)):
                self._add(piece)
            if choose.chance(0.25):
                self._add(choose.pick(JUMPS))
        for piece in self._several(INFERENCE, choose.chance(0.3) if trains else rng.randint(1, 2)):
            self.slots["after"].append(piece.sections["code"])
        for piece in self._several(USES, rng.choice([0, 1, 1, 2])):
            self._add_use(piece)
        modules = self._lay_out(net, joined(DATA, loader.get("code")))
        files = {name: self._finished(name, text) for name, text in modules.items() if text}
        scripts = ["main.py"]
        if self.layout == "notebook":
            files["main.ipynb"], scripts = self._notebook(files.pop("main.py"))
        files |= self._stated_version()
        return Program(self.version, files, scripts, [self.layout, *choose.chosen])

    def _several(self, pieces, count):
        drawn = [self.choose.pick(pieces) for _ in range(count)]
        return {piece.name: piece for piece in drawn}.values()

    def _add(self, piece):
        for slot, text in piece.sections.items():
            self.slots[slot].append(text)

    def _text(self, *slots, gap="\n"):
        return joined(*(text for slot in slots for text in self.slots[slot]), gap=gap)

    def _add_use(self, piece):
        code = piece.sections["code"]
        route = ROUTES[0] if self.choose.chance(0.45) else self.choose.pick(ROUTES[1:])
        if "build_net" in code and route.name == "other_module":
            route = ROUTES[0]
        text = route.sections["code"]
        if "$name" in text:
            home = "helpers" if route.name == "other_module" else "top"
            self.slots[home].append(f"def use_{piece.name}(net, X):\n{indented(code)}")
        code = filled(code, self.words)
        renamed = re.sub(r'(?<!")\bnet\b', "model", code)
        text = filled(text, {"name": f"use_{piece.name}", "use": code, "use_of_model": renamed})
        times = ["after", "after"] + ["before"] * ("early" in piece.conditions)
        times += ["epoch_end"] * 2 * ("training" in self.choose.traits)
        time = self.rng.choice(times)
        # Right after training, nothing has waited for the last updates yet.
        is_first = "training" in self.choose.traits and self.choose.chance(0.6)
        self.slots[time].insert(0 if is_first else len(self.slots[time]), text)

    def _training(self):
        if "training" not in self.choose.traits:
            return ""
        step = joined("step += 1", self._text("step_start", "code", "step_end", "jump"))
        otherwise = self._text("loop_else")
        epoch = joined(
            self._text("epoch_start"),
            "$batches",
            indented(step),
            otherwise and f"else:\n{indented(otherwise)}",
            self._text("epoch_end", "last"),
        )
        loop = f"for epoch in range(2):\n{indented(epoch)}"
        if "guarded" in self.choose.traits:
            loop = f'try:\n{indented(loop)}\nexcept KeyboardInterrupt:\n    print("stopped")'
        return joined(self._text("setup"), "step = 0", loop, self._text("finish"))

    def _lay_out(self, net, data):
        """The text of each module, without its imports."""
        training, before = self._training(), self._text("before")
        after = joined(self._text("after"), REPORT)
        optimizer = self.rng.choice(OPTIMIZERS)
        trainer = training and f"trainer = gluon.Trainer(net.collect_params(), {optimizer})"
        model, build = net.definitions, net.build
        has_builder = "function" in self.choose.traits or any(
            "build_net" in text for texts in self.slots.values() for text in texts
        )
        if has_builder:
            builder = _function("build_net()", build, "return net")
            model, build = joined(model, builder, gap="\n\n\n"), "net = build_net()"
        if self.layout == "script":
            code = [joined(build, before, trainer, training, after)]
        elif self.layout == "notebook":
            cells = joined(build, before), joined(trainer, training), after
            code = [_NEW_CELL + cell for cell in cells if cell]
        elif self.layout == "main":
            code = [_function("main()", build, before, trainer, training, after), _GUARD]
        elif self.layout == "class":
            methods = joined(
                _function("__init__(self)", build, trainer),
                training and _function("fit(self)", "net = self.net", _on_self(training)),
                _function("report(self)", "net = self.net", after),
                gap="\n\n",
            )
            methods = methods.replace("net = build_net()", "self.net = net = build_net()", 1)
            methods = methods.replace(" trainer = gluon", " self.trainer = gluon", 1)
            start = before and joined("net = experiment.net", before)
            calls = joined(start, training and "experiment.fit()", "experiment.report()")
            code = [
                f"class Experiment:\n{indented(methods)}",
                "experiment = Experiment()\n" + calls,
            ]
        else:
            code = [
                training and _function("train(net)", trainer, training),
                _function("report(net)", after),
                _function("main()", build, before, training and "train(net)", "report(net)"),
                _GUARD,
            ]
        is_split = self.layout == "modules"
        top = self._text("top", gap="\n\n\n")
        return {
            "main.py": joined(data, "" if is_split else model, top, *code, gap="\n\n\n"),
            "networks.py": model if is_split else "",
            "helpers.py": self._text("helpers", gap="\n\n\n"),
        }

    def _finished(self, name, text):
        text = filled(text, self.words)
        text = re.sub(r"nd\.concat\(\[(.*)\]\)$", r"nd.concat(\1, dim=0)", text, flags=re.MULTILINE)
        text = re.sub(r"nd\.concat\((\w+)\)", r"nd.concat(*\1, dim=0)", text)
        standard = sorted(set(re.findall(rf"(?<![\w.])({STANDARD_MODULES})\.", text)))
        imports = [joined(*(f"import {each}" for each in standard)), self.words["imports"]]
        if name == "main.py":
            own = ["import helpers"] * bool(self.slots["helpers"])
            own += ["from networks import build_net"] * (self.layout == "modules")
            imports.append(joined(*own))
            # MXNet 2 starts in NumPy mode.
            if self.interface == "np" and (self.version == "1.9" or self.choose.chance(0.7)):
                imports.append("npx.set_np()")
        return joined(*imports, text, gap="\n\n") + "\n"

    def _notebook(self, text):
        """The notebook, and its cells in the order of a user who runs the last ones again."""
        cell = {"cell_type": "code", "metadata": {}, "execution_count": None, "outputs": []}
        cells = [{**cell, "source": source.strip()} for source in text.split(_NEW_CELL)]
        notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
        order = [*range(len(cells)), *range(self.rng.randint(2, len(cells)), len(cells))]
        return json.dumps(notebook, indent=1), [f"main.ipynb#{number}" for number in order]

    def _stated_version(self):
        return self.rng.choice(
            [
                {},
                {"requirements.txt": f"mxnet=={RELEASES[self.version]}\n"},
                {"pyproject.toml": f'[tool.mxlint]\nmxnet-version = "{self.version}"\n'},
            ]
        )


_NEW_CELL = "# %%\n"
_GUARD = 'if __name__ == "__main__":\n    main()'


def _function(signature, *body):
    return f"def {signature}:\n{indented(joined(*body))}"


def _on_self(text):
    return re.sub(r'(?<![\w."])trainer\b', "self.trainer", text)
