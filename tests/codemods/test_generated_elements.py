"""Generated element loops give the same values and types once they work on a NumPy copy."""

import itertools
import json
import re
import textwrap

import pytest

from mxlint import api

PREAMBLE = """\
import json
import numpy
from mxnet import {xp} as xp

# Tenths tie with the thresholds in one precision and not in another.
TENTHS = numpy.random.RandomState(0).randint(0, 11, (24, 4)) / 10
GAPS = numpy.where(TENTHS == 0.3, numpy.nan, TENTHS)
COUNTS = TENTHS * 10 % 4
LIMITS = json.loads("[0.7, 0.1]")


def shown(value):
    if isinstance(value, list):
        return [shown(each) for each in value]
    array = value.asnumpy() if hasattr(value, "asnumpy") else value
    kind = type(value).__name__, getattr(array, "dtype", "")
    return "%s %s %r" % (*kind, numpy.array(array).tolist())
"""
DATA = [
    "xp.array(TENTHS)",
    "xp.array(GAPS)",
    "xp.array(TENTHS, dtype='float64')",
    "xp.array(TENTHS, dtype='float16')",
    "xp.array(COUNTS, dtype='int32')",
    "xp.array(COUNTS * 85, dtype='uint8')",
    "xp.array(COUNTS * 1e8)",
]
# `x` has two axes and `v` one. `c` holds positions, and `out` is to be written.
STEPS = [
    "if v[i] >= limit:\n    found.append(i)",
    "if x[i, 1] == 0.1 or not x[i][2] > 0.5:\n    found.append(i)",
    "code = 99999999\nif v[i] == code or x[i, 1] >= code * 2 + 3:\n    found.append(i)",
    "floor = -float('inf')\nif v[i] >= floor:\n    found.append(i)",
    "if v[i] == -1 or x[i, 1] == 341:\n    found.append(i)",
    "if v[i].{item}() >= limit:\n    found.append(i)",
    "found.append(v[i].{item}() * 3)",
    "found.append(x[i][0].{item}() * x[i][1].{item}())",
    "found.append(v[i][0].{item}())",
    "found.append(v[i].{item}().item())",
    "found.append((v[i] * 0.3 - limit).{item}())",
    "found.append((1 - v[i] * (i + 1)).{item}())",
    "found.append((v[i] / 3).{item}())",
    "found.append((v[i] == x[i, 1]).{item}())",
    "found.append(((v[i] > 0.2) + (x[i, 2] > 0.2)).{item}())",
    "found.append(x[i].argmax(axis=0).{item}())",
    "found.append(int(xp.argmin(x[i], axis=0).{item}()))",
    "found.append(x[i].max().{item}())",
    "found.append(xp.maximum(v[i], 0.7).{item}())",
    "found.append(xp.exp(x[i]).sum().{item}())",
    "found.append(v[i].asnumpy())\nfound.append(x[i, 0].{item}())",
    "row = x[i].asnumpy()\nrow[0] = 5\nfound.append(x[i, 0].{item}())",
    "found.append(x[i, c[i]].{item}())",
    "found.append(x[c[i]][0].sum().{item}())",
    "found.append(x[i, c[i : i + 2]].sum().{item}())",
    "a, b = x[i, 0:2]\nfound.append(a.{item}() + b.{item}())",
    "if v[i] > best:\n    best = v[i]\n    found.append(i)",
    "element = v[i]\nelement += 1\nfound.append(element.{item}())",
    "out[i, 0] = 0.1\nout[i][1] = i",
    "out[i, 0] = 1\nout[i, 1] += 0.1\nout[i, 2] = v[i] * limit",
    "out[i] = xp.array(TENTHS[i])",
    "out[i, 0] = xp.array([TENTHS[i, 0]])",
    "out[i] = xp.array(TENTHS[i], dtype='float16')",
    "out[i, 0] = 2\nout[i][1][:] = 3",
    "out[c[i], c[23 - i]] += 1",
]


def generate(number, data, step, item):
    dtype = re.search(r", dtype='\w+'", data)
    body = [
        f"x = {data}",
        "v, c = x[:, 0].copy(), xp.array(COUNTS[:, 0], dtype='int32')",
        f"out, found, best = xp.zeros((24, 4){dtype[0] if dtype else ''}), [], 0",
        "for i in range(24):",
        textwrap.indent(step.format(item=item), "    "),
        "return [found, out, v]",
    ]
    return f"""
def case_{number}(limit):
{textwrap.indent(chr(10).join(body), "    ")}


try:
    print(json.dumps(shown(case_{number}(LIMITS[{number % 2}]))))
except Exception:
    print(json.dumps("fails"))
"""


def numbers(text):
    return [float(each) for each in re.findall(r"nan|(?<!\w)-?\d+\.?\d*(?:e-?\d+)?", text)]


@pytest.mark.parametrize(
    ("version", "xp", "item"), [("1.9", "nd", "asscalar"), ("2.0", "np", "item")]
)
def test_elements_keep_their_values(version, xp, item, tmp_path, runner_for):
    pairs = itertools.product(DATA, STEPS)
    cases = [generate(number, data, step, item) for number, (data, step) in enumerate(pairs)]
    script = tmp_path / "main.py"
    script.write_text("".join([PREAMBLE.format(xp=xp), *cases]))
    (tmp_path / "pyproject.toml").touch()
    settings = {"select": ["MX204"], "mxnet_version": version, "no_cache": True}
    source, kinds = script.read_text(), {}
    for found in api.check(tmp_path, **settings).diagnostics:
        number = source[: found.finding.span.start].count("\ndef case_") - 1
        kinds[number] = found.fix and {each.kind for each in found.fix.rests_on}
    before = runner_for(version).run(tmp_path).printed.splitlines()
    api.fix(tmp_path, unsafe_fixes=True, **settings)
    after = runner_for(version).run(tmp_path).printed.splitlines()

    fixed = script.read_text().split("\ndef case_")[1:]
    assert len(before) == len(after) == len(cases)
    working = [number for number, line in enumerate(before) if json.loads(line) != "fails"]
    exact = [number for number in working if kinds.get(number) == {"testable"}]
    assert len(exact) > len(cases) / 3
    wrong = [fixed[number] for number in exact if after[number] != before[number]]
    assert not wrong, "\n".join(wrong)
    for number in working:
        assert json.loads(after[number]) != "fails", fixed[number]
        if "int" not in cases[number].splitlines()[2]:
            wanted = pytest.approx(numbers(before[number]), rel=5e-3, abs=1e-3, nan_ok=True)
            assert numbers(after[number]) == wanted, fixed[number]
