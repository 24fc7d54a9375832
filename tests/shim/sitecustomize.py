"""On PYTHONPATH, this lets programs that run without `mxlint verify` import MXNet on any NumPy."""

import importlib.util
import runpy
from pathlib import Path

if importlib.util.find_spec("mxnet"):
    runpy.run_path(Path(__file__).parents[2] / "mxlint/verify/probe/compat.py")["prepare"]()
