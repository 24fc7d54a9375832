"""The nets of `gluon.model_zoo.vision`, without pretrained weights."""

from __future__ import annotations

import inspect
import re

import mxnet as mx
from harness import Probe
from probe_layers import probes_of

_ZOO = "mxnet.gluon.model_zoo.vision"


def probes() -> dict[str, Probe]:
    # `get_model` keeps its names in a local variable.
    source = inspect.getsource(mx.gluon.model_zoo.vision.get_model)
    entries = re.findall(r"'([\w.]+)': (\w+)", source)
    aliases = {f"{_ZOO}.{function}": [f"{_ZOO}.get_model:{name}"] for name, function in entries}
    return probes_of(_ZOO, "nets", aliases)
