"""Steps are found, and results compared, on real MXNet. Nothing here is timed."""

import json

import pytest

from mxlint.verify.clocks import Clock, choose_pacing
from mxlint.verify.equality import judge

TOWERS = "workloads/two_towers.py"
HYBRIDIZE = ("x = nd.random", "net.hybridize()\nx = nd.random")


@pytest.mark.parametrize("interpreter", ["mxnet_python", "old_mxnet_python"])
def test_another_order_of_initial_draws_is_no_change(request, interpreter, copy, judged):
    python = request.getfixturevalue(interpreter)
    pacing, judgement = judged(python, copy(TOWERS), copy(TOWERS, HYBRIDIZE))
    assert pacing.old == Clock("step")
    assert judgement.equality.difference is None
    assert judgement.equality.steps == 60
    assert {"outputs", "parameters", "printed text"} <= set(judgement.equality.compared)


def test_mxnet_2_with_dropout_on_a_missing_gpu(mxnet2_python, copy, recorded):
    source = "kinds/numpy_api.py"
    hybridized = copy(source, ("rows = np", "net.hybridize()\nrows = np"))
    old, new = recorded(mxnet2_python, copy(source), hybridized)
    assert len(old.streams["net"]) == len(new.streams["net"]) == 64
    assert judge(old, old, new, choose_pacing(old, new)).equality.difference is None
    assert [(each["name"], each["fallback"]) for each in old.devices] == [("cpu(0)", True)]


def test_gluon_equals_module_until_its_momentum_differs(mxnet_python, copy, recorded):
    source = "kinds/module_classifier.py"
    names = copy("kinds/gluon_classifier.py"), copy(source)
    other = copy(source, ("0.1}", '0.1, "momentum": 0.1}'))
    gluon, module, changed = recorded(mxnet_python, *names, other)
    same = judge(gluon, gluon, module, choose_pacing(gluon, module))
    assert same.is_known
    assert (same.equality.steps, same.equality.difference) == (100, None)
    different = judge(gluon, gluon, changed, choose_pacing(gluon, changed))
    assert different.equality.difference.what.startswith("parameter")


@pytest.mark.parametrize(
    ("trap", "what"),
    [
        ("is_training_branch", "output of Net"),
        ("static_shape_kept_grads", "value read"),
        ("child_forward_hook", "printed line 4"),
    ],
)
def test_silent_changes_are_found(mxnet_python, programs, copy, judged, trap, what):
    edits = json.loads((programs / "traps" / "naive_fixes.json").read_text())[trap]
    source = f"traps/{trap}.py"
    _, judgement = judged(mxnet_python, copy(source), copy(source, *edits))
    assert judgement.equality.difference.what.startswith(what)


def test_a_tiny_change_of_learning_rate_shows_in_the_first_update(mxnet_python, copy, judged):
    source = "kinds/by_hand.py"
    _, judgement = judged(mxnet_python, copy(source), copy(source, ("0.01 *", "0.0101 *")))
    assert judgement.equality.difference.what.startswith("first update")


def test_the_seed_and_loaded_values_stay_the_programs_own(mxnet_python, copy, recorded):
    loading = ("x = nd.random", "net.left.weight.set_data(nd.ones((1, 4)))\nx = nd.random")
    names = copy(TOWERS), copy(TOWERS, ("seed(0)", "seed(1)")), copy(TOWERS, loading, name="set.py")
    old, reseeded, loaded = recorded(mxnet_python, *names)
    weights = [
        run.parameters["0"]["arrays"]["weight 1"]["values"] for run in (old, reseeded, loaded)
    ]
    assert weights[0] != weights[1]
    assert weights[2] == [1, 1, 1, 1]


def test_results_that_vary_by_themselves_are_neither_changed_nor_known(
    mxnet_python, copy, recorded
):
    noisy = copy(TOWERS, ("seed(0)", "seed(__import__('secrets').randbits(24))"))
    old, twin, new = recorded(mxnet_python, noisy, noisy, noisy)
    judgement = judge(old, twin, new, choose_pacing(old, new))
    assert judgement.equality.difference is None
    assert not judgement.is_known


def test_bare_operators_step_by_their_outer_loop(mxnet_python, folder, copy, judged):
    source = "kinds/elements.py"
    whole = ("for i in range(40):\n        doubled[i] = x[i] * 2", "doubled = x * 2")
    pacing, judgement = judged(mxnet_python, copy(source), copy(source, whole))
    assert pacing.old == Clock(f"loop:4:{folder}/elements.py")
    assert judgement.is_known
    assert judgement.equality.difference is None


def test_other_batch_sizes_step_by_the_same_samples(mxnet_python, copy, judged):
    source = "kinds/one_by_one.py"
    pacing, judgement = judged(mxnet_python, copy(source), copy(source, ("= 1\n", "= 16\n")))
    assert (pacing.old.stride, pacing.new.stride) == (16, 1)
    assert judgement.is_known
    assert judgement.equality.difference is None


def test_a_program_is_moved_to_the_chosen_device(mxnet_python, copy, recorded):
    shown = ("loss.backward()", "loss.backward()\n        print(x.context, loss.context)")
    gluon = copy("kinds/gluon_classifier.py", shown, ("Xavier())", "Xavier(), ctx=mx.gpu())"))
    module = copy(
        "kinds/module_classifier.py", ("0.1})", "0.1})\nprint(module._context)"), name="m.py"
    )
    runs = recorded(mxnet_python, gluon, module, device="cpu:1")
    assert [{text for _, text in run.printed} for run in runs] == [{"cpu(1) cpu(1)"}, {"[cpu(1)]"}]


def test_the_program_sets_up_mxnet_itself_and_keeps_its_module_names(
    mxnet_python, folder, recorded
):
    (folder / "events.py").write_text("OWN = 'mine'\n")
    (folder / "setup_first.py").write_text(
        "import sys, events\nprint('mxnet' in sys.modules, events.OWN, __name__)\nimport mxnet\n"
    )
    assert recorded(mxnet_python, "setup_first.py")[0].printed[0][1] == "False mine __main__"


def test_doing_half_the_work_is_a_change(mxnet_python, copy, judged):
    source = "kinds/one_by_one.py"
    _, judgement = judged(mxnet_python, copy(source), copy(source, ("0, 512,", "0, 256,")))
    assert judgement.equality.difference.what == "the number of samples"


def test_equal_set_up_does_not_hide_another_net(mxnet_python, copy, judged):
    source, hello = "kinds/one_by_one.py", ("BATCH = 1", "BATCH = 16\nprint('scale 0.25')")
    other = "net = nn.Sequential()\nnet.add(nn.Dense(4, 'tanh', in_units=16))"
    old = copy(source, hello, name="old.py")
    new = copy(source, hello, ("net = nn.Dense(4, in_units=16)", other))
    assert judged(mxnet_python, old, new)[1].equality.difference.step == 1
