"""Generated training loops give the same values once their syncs are deferred."""

import json
import random
import re
import subprocess
import sys
import textwrap

import pytest

LOOPS = 60
PREAMBLE = """\
import mxnet as mx
import numpy
from mxnet import autograd, gluon, {xp}

ROWS = numpy.random.RandomState(0).randn(50, 4, 3).astype("float32")
"""
# A starting value, and the statements that update it. The names in braces are filled in.
UPDATES = [
    ("0.0", "{v} += {read}"),
    ("0", "{v} += {read}"),
    ("0", "{v} = {v} + {read} * size"),
    ("0.0", "{v} -= {read} / (step + 1)"),
    ("0.0", "{v} += float({read}) * x.shape[0]"),
    ("1.0", "{v} = 0.9 * {v} + 0.1 * {read}"),
    ("0.0", "{v}_now = {read}\n{v} += {v}_now"),
    ("0.0", "{v}_now = {read}\nsize = size + 1\n{v} += {v}_now * size"),
    ("0.0", "{v} = max({v}, {read})"),
    ("[]", "{v}.append({read})"),
    ("[]", "{v}.append((step, {read}))"),
    ("[]", "{v}.extend(losses[0].asnumpy().tolist())"),
    ("{{'sum': 0}}", "{v}['sum'] += {read}"),
    ("0.0", "{v} += sum([l.mean().{scalar}() for l in losses]) / len(losses)"),
    ("0", "{v} += sum(l.sum().{scalar}() for l in losses)"),
    ("0", "for l in losses:\n    {v} += l.sum().{scalar}()"),
    ("0", "if rounds > 3:\n    {v} += {read}"),
    ("0.0", "{v}_now = losses[0].sum()\n{v}_now = {v}_now.{scalar}()\n{v} += {v}_now"),
    ("0.0", "reused = losses[0].mean()\n{v} += reused.{scalar}()\nreused *= 0"),
]
ARRAYS = [
    "losses[0].mean()",
    "losses[-1].sum()",
    "(losses[0].sum() * 900).astype('float16')",
    "(losses[0] > 0.01).astype('int32').sum()",
    "(losses[0].sum() * 0 + 200).astype('uint8')",
    "losses[0].astype('float64').sum()",
]
HEADS = [
    "for step in range(rounds):",
    "for step, _ in enumerate(ROWS[:rounds]):",
    "step = -1\nwhile step + 1 < rounds:\n    step += 1",
]
ENDINGS = [
    "",
    "if step % 5 == 4:\n    seen.append('%r' % ({v},))",
    "if (step + 1) % 11 == 0:\n    seen.append('%r' % ({v},))\n    {v} = {start}",
    "if step == 13:\n    break",
    "if step == 17:\n    return '%r %r' % ({v}, seen)",
    "if step % 3 == 0:\n    continue\nseen.append(step)",
    "mx.nd.waitall()",
]


def indented(text, levels=1):
    return textwrap.indent(text, "    " * levels)


def generate(number, rng, xp):
    scalar = "item" if xp == "np" else "asscalar"
    starts, recorded, after = {}, [], []
    for name in ("total", "second", "third")[: rng.randint(1, 3)]:
        start, update = rng.choice(UPDATES)
        starts[name] = start.format()
        text = update.format(v=name, read=f"{rng.choice(ARRAYS)}.{scalar}()", scalar=scalar)
        (recorded if rng.random() < 0.25 and "reused" not in text else after).append(text)
    watched = rng.choice(list(starts))
    ending = rng.choice(ENDINGS).format(v=watched, start=starts[watched])
    step = [
        "size = step % 4 + 1",
        f"x = {xp}.array(ROWS[step])",
        "shards = gluon.utils.split_and_load(x, devices)",
        "with autograd.record():",
        indented("\n".join(["losses = [(net(shard) - 1) ** 2 for shard in shards]", *recorded])),
        "autograd.backward(losses)",
        "trainer.step(4)",
        *after,
        ending,
    ]
    body = [
        f"devices = {rng.choice(['[mx.cpu(0)]', '[mx.cpu(0), mx.cpu(1)]'])}",
        "net = gluon.nn.Dense(1, in_units=3)",
        "net.initialize(mx.init.Constant(0.1), ctx=devices)",
        "trainer = gluon.Trainer(net.collect_params(), 'sgd', {'learning_rate': 0.05})",
        "seen = []",
        *(f"{name} = {start}" for name, start in starts.items()),
        rng.choice(HEADS),
        indented("\n".join(filter(None, step))),
        f"return '{'%r ' * len(starts)}%r' % ({', '.join(starts)}, seen)",
    ]
    return f"def train_{number}(rounds):\n" + indented("\n".join(body)) + "\n"


def lint(folder, *flags):
    command = [sys.executable, "-m", "mxlint", "check", "--no-cache", "--output-format", "json"]
    run = subprocess.run([*command, *flags], cwd=folder, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize(
    ("interpreter", "xp", "version"),
    [("mxnet_python", "nd", "1.9"), ("mxnet2_python", "np", "2.0")],
)
@pytest.mark.usefixtures("plain_mxnet")
def test_totals_keep_their_values(interpreter, xp, version, tmp_path, request):
    python = request.getfixturevalue(interpreter)
    rng = random.Random(version)
    loops = [generate(number, rng, xp) for number in range(LOOPS)]
    before = "\n".join([PREAMBLE.format(xp=xp), *loops])
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "before.py").write_text(before)
    flags = ["--select", "MX201", "--mxnet-version", version, "--fix"]
    (tmp_path / "safe.py").write_text(before)
    lint(tmp_path, *flags, "safe.py")
    (tmp_path / "unsafe.py").write_text(before)
    lint(tmp_path, *flags, "--unsafe-fixes", "unsafe.py")

    sides = ("before", "safe", "unsafe")
    old, safe, unsafe = (
        (tmp_path / f"{e}.py").read_text().split("\ndef train_")[1:] for e in sides
    )
    assert sum(map(str.__ne__, old, safe)) >= 3
    assert sum(map(str.__ne__, old, unsafe)) >= LOOPS // 2
    driver = f"""
        import json, before, safe, unsafe
        print(json.dumps([
            [[getattr(side, "train_%d" % number)(rounds) for rounds in (0, 3, 24)]
             for number in range({LOOPS})]
            for side in (before, safe, unsafe)]))
    """
    run = subprocess.run(
        [python, "-c", textwrap.dedent(driver)], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    for number, (wanted, exact, close) in enumerate(zip(*json.loads(run.stdout), strict=True)):
        assert exact == wanted, safe[number]
        assert numbers(close) == pytest.approx(numbers(wanted), rel=1e-5), unsafe[number]


def numbers(results):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", json.dumps(results))]
