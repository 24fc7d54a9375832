"""Changes to a program's environment, for a network that is not wholly open."""

from __future__ import annotations

import re
from pathlib import Path

from mxlint.verify.isolation.allowance import Allowance

_PROXY = re.compile(r"(http|https|ftp|all|socks|grpc|wss?)_proxy", re.IGNORECASE)
_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "NEPTUNE_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
    "CLEARML_SUPPRESS_UPDATE_MESSAGE": "1",
    "TRAINS_OFFLINE_MODE": "1",
    "DVC_STUDIO_OFFLINE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# An offline run has a random name, so it must not lie among the files that are compared.
_OFFLINE_FOLDERS = (
    "WANDB_DIR",
    "WANDB_CACHE_DIR",
    "WANDB_DATA_DIR",
    "NEPTUNE_DATA_DIRECTORY",
    "COMET_OFFLINE_DIRECTORY",
    "CLEARML_CACHE_DIR",
    "TRAINS_CACHE_DIR",
)
_MLFLOW_SERVER = "MLFLOW_TRACKING_URI"


def remove_proxies(variables: dict[str, str], allowance: Allowance) -> list[str]:
    """Unset the proxies that are not allowed, as they lead to every host. Returns their names."""
    proxies = [name for name, value in variables.items() if value and _PROXY.fullmatch(name)]
    removed = [name for name in proxies if not allowance.admits_url(variables[name])]
    for name in removed:
        del variables[name]
    return removed


def put_trackers_offline(variables: dict[str, str], allowance: Allowance, folder: Path) -> None:
    """Make experiment trackers, such as Weights & Biases and MLflow, log to `folder` instead."""
    for name, value in _OFFLINE.items():
        if variables.get(name) not in ("disabled", "debug"):
            variables[name] = value
    variables.update(dict.fromkeys(_OFFLINE_FOLDERS, str(folder)))
    server = variables.get(_MLFLOW_SERVER, "")
    is_local = server.startswith(("file:", "sqlite:", "/", ".")) or not server
    if not is_local and not allowance.admits_url(server):
        variables[_MLFLOW_SERVER] = (folder / "mlruns").as_uri()
        variables["MLFLOW_ALLOW_FILE_STORE"] = "true"
        for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):  # the new store has neither
            variables.pop(name, None)
