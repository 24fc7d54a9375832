"""Run in an interpreter that has MXNet: `probe.py TABLE PATTERN OUTPUT.json`."""

from __future__ import annotations

import importlib
import json
import logging
import os
import re
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "DMLC_LOG_STACK_TRACE_DEPTH": "0",
    "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
}
_WITHOUT_ONEDNN = {
    # What oneDNN accepts depends on the processor, and the tables must not.
    "MXNET_MKLDNN_ENABLED": "0",
    "MXNET_ONEDNN_ENABLED": "0",
    "MXNET_USE_MKLDNN_RNN": "0",
    "MXNET_USE_ONEDNN_RNN": "0",
}


def main(table: str, pattern: str, output: str) -> None:
    os.environ.update(_ENVIRONMENT)
    # The closed set is a promise about MXNet as its users run it.
    os.environ.update({} if table == "pairs" else _WITHOUT_ONEDNN)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    runpy.run_path(str(Path(__file__).parents[2] / "mxlint/verify/probe/compat.py"))["prepare"]()
    import harness

    probes = importlib.import_module(f"probe_{table}").probes()
    chosen = {name: probe for name, probe in probes.items() if re.search(pattern, name)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path(output).write_text(json.dumps(harness.run_isolated(chosen, seconds=600)))


if __name__ == "__main__":
    main(*sys.argv[1:])
