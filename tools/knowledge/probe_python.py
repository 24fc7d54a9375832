"""Python's builtins and standard library, and NumPy."""

from __future__ import annotations

import probe_objects
from harness import Probe


def probes() -> dict[str, Probe]:
    return probe_objects.probes("python")
