"""Common blocks of GluonCV and GluonNLP 0.10, which run on MXNet 1.x only."""

from __future__ import annotations

import importlib
from typing import Any, NoReturn

import requests
from harness import VERSION, Probe
from probe_layers import probes_of


def _refuse(url: str, **_: Any) -> NoReturn:
    raise RuntimeError(f"a recipe tried to download {url}")


def probes() -> dict[str, Probe]:
    if VERSION != 1:
        return {}
    requests.get = _refuse
    models = importlib.import_module("gluoncv.model_zoo.model_zoo")._models
    aliases: dict[str, list[str]] = {}
    for name, function in models.items():
        key = f"gluoncv.model_zoo.{function.__name__}"
        aliases.setdefault(key, []).append(f"gluoncv.model_zoo.get_model:{name}")
    factories = ("bert_12_768_12", "standard_lstm_lm_200", "standard_lstm_lm_650")
    aliases |= {f"gluonnlp.model.{e}": [f"gluonnlp.model.get_model:{e}"] for e in factories}
    return probes_of("gluoncv", "gluoncv", aliases) | probes_of("gluonnlp", "gluonnlp", aliases)
