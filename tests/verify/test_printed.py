from types import SimpleNamespace

import pytest

from mxlint.verify.printed import PrintedText


def is_same(old, new, twin=None):
    request = SimpleNamespace(program=SimpleNamespace(path="/project/train.py"))
    runs = [
        SimpleNamespace(request=request, finished=True, printed=list(enumerate(text.split("\n"))))
        for text in (old, twin or old, new)
    ]
    return all(line.is_equal for line in PrintedText(*runs, 1e-3).compare())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loss 0.1234", "loss 0.1235"),
        ("[ 1.5  -2.25]", "[1.5 -2.25]"),
        ("epoch 1 took 0.2", "epoch 1 took 0.1"),
        ("[Epoch 0] time cost: 3.0", "[Epoch 0] time cost: 1.0"),
        ("Speed: 10 samples/sec acc=0.5", "Speed: 31 samples/sec acc=0.5"),
        ("done in 2s, 40 img/s", "done in 1s, 80 img/s"),
        ("12:00:59 start", "12:01:00 start"),
        ("Sequential(", "HybridSequential("),
        ("Namespace(num_workers=0)", "Namespace(num_workers=2)"),
        ("<NDArray 2 @cpu(0)>", "<NDArray 2 @cpu_shared(0)>"),
    ],
)
def test_what_is_about_the_run_is_no_difference(old, new):
    assert is_same(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("loss 0.1234", "loss 0.1244"),
        ("accuracy 0.5", "accuracy 0.6"),
        ("calls 10000", "calls 10001"),
        ("loss 1.0", "loss nan"),
        ("cost 0.52", "cost 0.31"),
        ("time 1.0, loss 0.52", "time 1.0, loss 0.31"),
        ("right 31 samples", "right 30 samples"),
        ("loss 0.25", "loss [0.25]"),
        ("a\nb", "a"),
        ("a", "a\nb"),
    ],
)
def test_results_are(old, new):
    assert not is_same(old, new)


def test_a_number_that_varies_by_itself_is_learnt_for_every_line_of_that_form():
    old, twin = "lap 1.5 loss 0.25\nlap 2.0 loss 0.15", "lap 1.7 loss 0.25\nlap 2.0 loss 0.15"
    assert is_same(old, "lap 0.5 loss 0.25\nlap 0.9 loss 0.15", twin)
    assert not is_same(old, "lap 0.5 loss 0.25\nlap 0.9 loss 0.35", twin)
