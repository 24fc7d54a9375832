"""Write the tables of `mxlint.knowledge` from what MXNet 1.9.1 and 2.0 do."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from mxlint.knowledge import Layer, Row, StockLayer, canonical, lookup

TABLES = ("operators", "objects", "python", "layers", "pairs", "nets", "toolkits", "versions")
_KINDS: dict[str, Any] = {"layers": Layer, "pairs": StockLayer, "nets": Layer, "toolkits": Layer}
_PER_VERSION = (
    "waits",
    "traces",
    "is_hybrid",
    "needs_states",
    "agrees",
    "trains_wrongly",
)
_TRUE_OF_ALL = ("keeps_shape", "row_wise", "rank", "outputs", "default_axis")
"""Promises, which must hold in each version. A hazard counts if either version has it."""


def _merge(table: str, found: dict[int, dict[str, Any]]) -> str:
    """The fields of one row, from what was found in each version."""
    kind = _KINDS.get(table, Row)
    merged: dict[str, Any] = {"versions": sorted(found)} if len(found) == 1 else {}
    for field, default in kind._field_defaults.items():
        values = [facts.get(field) for facts in found.values()]
        value: Any
        if field in _PER_VERSION:
            value = [version for version, facts in found.items() if facts.get(field)]
        elif field in _TRUE_OF_ALL:
            value = values[0] if values[0] == values[-1] else default
        elif field in ("parameters", "symbolic_parameters"):
            value = values[0]
        elif field == "parameters_2":
            first, *_, last = [facts.get("parameters") for facts in found.values()] * 2
            value = None if first == last else last
        elif field == "untraceable_options":
            value = [f"{v}:{name}" for v, facts in found.items() for name in facts.get(field, ())]
        else:
            value = next(filter(None, values), default)
        if field != "versions" and value not in (None, default) and (value or default is None):
            merged[field] = value
    return "\t".join(_spell(field, value) for field, value in merged.items())


def _spell(field: str, value: Any) -> str:
    if value is True:
        return field
    return f"{field}={' '.join(map(str, value)) if isinstance(value, list) else value}"


def measure(table: str, pythons: list[str], pattern: str = "") -> dict[str, str]:
    """Probe the rows whose names match, in the interpreters with MXNet 1.9.1 and 2.0."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, f"{version}.json") for version in (1, 2)]
        script = Path(__file__).with_name("probe.py")
        running = [
            subprocess.Popen([python, script, table, pattern, output])
            for python, output in zip(pythons, outputs, strict=True)
        ]
        if {process.wait() for process in running} != {0}:
            raise RuntimeError(f"the probe for {table} failed")
        results = [json.loads(output.read_text()) for output in outputs]
    if table == "versions":
        return _differences(*(set(result["all"]["names"]) for result in results))
    if table == "pairs":
        results = [result["all"] for result in results]
    for result in results:
        for facts in list(result.values()):
            result.update(dict.fromkeys(facts.get("aliases", ()), facts))
    return {
        name: _merge(table, {v: found[name] for v, found in enumerate(results, 1) if name in found})
        for name in sorted({*results[0], *results[1]})
    }


def _differences(first: set[str], second: set[str]) -> dict[str, str]:
    """What one version alone has, without what a shorter name already says."""
    only = {name: "1" if name in first else "2" for name in first ^ second}
    found = {}
    for name, version in sorted(only.items()):
        parent, other = lookup.parent_of(name), second if version == "1" else first
        # The other version may take any keyword there, or its module was not listed.
        is_open = f"{parent}(**)" in other or f"{parent}.*" in other
        # 2.0 renames the keyword `ctx` to `device` before its functions see it.
        is_open |= name.endswith("(ctx)") and f"{parent}(device)" in other
        is_canonical = canonical(name) == name or name == "mxnet.gluon.metric"
        is_topmost = parent in ("", "mxnet") or parent in other
        is_own = "*" not in name and f"{name}*" not in only
        if is_own and is_canonical and is_topmost and not is_open:
            found[name] = version
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs=2, help="interpreters with MXNet 1.9.1 and with 2.0")
    parser.add_argument("--table", action="append", choices=TABLES, help="default: all")
    parser.add_argument("--rows", default="", help="probe only names that match this pattern")
    options = parser.parse_args()
    for table in options.table or TABLES:
        rows = {k: v for k, v in lookup.table(table).items() if not re.search(options.rows, k)}
        rows |= measure(table, options.pythons, options.rows)
        lines = ["# Written by tools/knowledge/generate.py."]
        lines += [f"{name}\t{fields}".rstrip("\t") for name, fields in sorted(rows.items())]
        (lookup.TABLES / f"{table}.tsv").write_text("\n".join(lines) + "\n")
        print(f"{table}: {len(rows)} rows")


if __name__ == "__main__":
    main()
