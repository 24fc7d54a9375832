"""A made-up report with every verdict and every optional part."""

import pytest

from mxlint.verify.results import (
    Difference,
    Environment,
    Equality,
    Failure,
    HotLine,
    Measurement,
    Operator,
    Profile,
    Result,
    Side,
)

DIFF = """--- a/train.py
+++ b/train.py
@@ -3,3 +3,3 @@
 net = build_net()
-net.initialize()
+net.initialize(); net.hybridize(static_alloc=True)
 train(net)
"""


def build_report(text=""):
    """`text` is added to everything that a user or their program can write."""
    old = Side(0.004, 4000.0, 0.010, 310_000_000, 0.0, cpu_cores=1.3)
    new = Side(0.002, 8000.0, 0.029, 312_000_000, 52_000.0, cpu_cores=1.1)
    same = Equality(20, ("outputs", "parameters"), 1e-4, 1e-6)
    difference = Difference(f"output of the net{text}", 3, f"0.25{text}", f"0.75{text}")

    def result(code, line, title, verdict, reason, speedup=None, interval=None, **more):
        if speedup:
            more = {"old": old, "new": new, "launches": 3, "pairs": 45, "equality": same, **more}
        about = ((code,), f"train.py{text}", line, title + text, verdict, reason + text)
        return Result(*about, speedup=speedup, interval=interval, **more)

    diff = DIFF + "".join(f" {line}\n" for line in text.split("\n") if line)
    return Measurement(
        command="verify",
        target=f"train.py{text}",
        environment=Environment(
            f"python{text}", "3.11.7", "1.9.1", "1.26.4", "cpu(0)", "Some CPU", 2, "Linux",
            (("OMP_NUM_THREADS", f"2{text}"),),
        ),
        results=(
            result("MX101", 4, "Hybridize", "faster", "Equal.", 2.0, (1.9, 2.12), diff=diff,
                   accepted=True, untested=(f"train.py:60{text}",), step_speedup=2.5,
                   assumptions=(f"no momentum{text}", f"equal shapes{text}", f"one axis{text}"),
                   open_assumptions=(f"no momentum{text}",),
                   guarded_assumptions=(f"equal shapes{text}",)),
            result("MX301", 9, "Add workers", "slower", "Equal.", 0.5, (0.4, 0.6)),
            result("MX104", 11, "Add flags", "no-gain", "Equal.", 1.001, (0.996, 1.004)),
            result("MX201", 20, "Defer", "inconclusive", "No time.", 1.1, (0.9, 1.3), cell=2),
            result(
                "MX102", 30, "Convert", "changed", "It differs.", 1.5,
                equality=Equality(3, ("outputs",), 1e-4, 1e-6, difference),
            ),
            result(
                "MX103", 40, "Convert", "broke", "It fails.",
                failure=Failure(f"no shape{text}", f"model.py{text}", 7, f"  x.shape{text}"),
            ),
            result(
                "MX203", 50, "Reads", "not-measured", "No fix.",
                share_of_step=0.2, notes=(f"Twice a step.{text}",),
            ),
        ),
        combined=result("MX101", None, "All", "faster", "Equal.", 2.2, (2.0, 2.4)),
        profile=Profile(
            old, 0.6, 0.3, 0.1, (Operator(f"FullyConnected{text}", 0.7, 3e-4, 25),),
            (HotLine(f"data.py{text}", 12, None, f"resize(photo){text}", 0.55),),
        ),
        speedup=2.2,
        step_speedup=3.1,
        diff=diff,
        notes=(f"There is no GPU, so it ran on the CPU.{text}",),
    )  # fmt: skip


@pytest.fixture
def report():
    return build_report()


@pytest.fixture
def hostile_report():
    return build_report(
        "<img src=x>**bold**[a](b)|`tick` @someone\x1b[2J\u202e\udcff\n```\n# title\n</details>"
    )
