"""The nets of `gluon.model_zoo.vision`, without pretrained weights."""

from __future__ import annotations

from harness import Probe
from probe_layers import probes_of


def probes() -> dict[str, Probe]:
    return probes_of("mxnet.gluon.model_zoo.vision", "nets", is_net=True)
