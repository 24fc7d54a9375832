"""Starts the probe in an interpreter that has no mxlint: `python launch.py SPEC.json`."""

import importlib
import os
import sys
import types

PACKAGE = "_mxlint_probe"

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    # The probe's own modules must never stand in for the user's.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    sys.dont_write_bytecode = True
    # A script that the program started already has the package, from its sitecustomize.
    package = sys.modules.setdefault(PACKAGE, types.ModuleType(PACKAGE))
    package.__path__ = [folder]
    importlib.import_module(PACKAGE + ".main").main(sys.argv[1])
