"""Facts known apart from the probes, so that a probe which stops seeing something is noticed."""

import pytest

from mxlint import knowledge
from mxlint.knowledge import BOTH, NEITHER, lookup

ONE, TWO = frozenset({1}), frozenset({2})


def find(name):
    kind, _, member = name.rpartition(":")
    if kind and "." not in kind:
        return knowledge.method(kind, member)
    return knowledge.function(name) or knowledge.layer(name)


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("nd:asnumpy", "waits", BOTH),
        ("nd:asnumpy", "traces", NEITHER),
        ("np:item", "waits", BOTH),
        ("nd:astype", "waits", NEITHER),
        ("builtins.print", "waits", BOTH),
        ("builtins.len", "waits", NEITHER),
        ("metric:get", "waits", TWO),
        ("trainer:step", "waits", NEITHER),
        ("mxnet.gluon.data.DataLoader", "waits", BOTH),
        ("nd:reshape", "aliases_input", True),
        ("nd:detach", "aliases_input", True),
        ("nd:copy", "aliases_input", False),
        ("mxnet.nd.reshape", "aliases_input", False),
        ("mxnet.gluon.utils.split_and_load", "aliases_input", True),
        ("numpy.asarray", "aliases_input", True),
        ("numpy:flatten", "aliases_input", False),
        ("builtins.sorted", "aliases_input", True),
        ("nd:__iadd__", "writes", ("self",)),
        ("nd:copyto", "writes", ("other",)),
        ("mxnet.gluon.utils.clip_global_norm", "writes", ("arrays",)),
        ("mxnet.image.color_normalize", "writes", ("src",)),
        ("list:append", "writes", ("self",)),
        ("random.shuffle", "writes", ("x",)),
        ("builtins.sorted", "calls_argument", True),
        ("mxnet.nd.Dropout", "is_random", True),
        ("numpy.random.rand", "is_random", True),
        ("math.sqrt", "is_pure", True),
        ("time.time", "is_pure", False),
        ("mxnet.nd.relu", "row_wise", "always"),
        ("mxnet.nd.sum", "row_wise", "axis"),
        ("mxnet.nd.dot", "row_wise", "never"),
        ("mxnet.nd.transpose", "row_wise", "never"),
        ("mxnet.nd.softmax", "default_axis", -1),
        ("mxnet.nd.sum", "rank", "reduces"),
        ("mxnet.nd.flatten", "rank", "2"),
        ("mxnet.nd.relu", "traces", ONE),
        ("mxnet.npx.relu", "traces", BOTH),
        ("mxnet.nd.add", "symbolic_parameters", None),
        ("mxnet.nd.zeros", "parameters", ("shape", "ctx", "dtype", "stype")),
        ("mxnet.nd.zeros", "symbolic_parameters", ("shape", "dtype")),
        ("mxnet.np.random.randn", "traces", TWO),
        ("mxnet.np.allclose", "traces", NEITHER),
        ("np:shape", "traces", NEITHER),
        ("nd:__len__", "traces", NEITHER),
        ("mxnet.nd.contrib.boolean_mask", "has_dynamic_shape", True),
        ("mxnet.gluon.nn.Dense", "traces", BOTH),
        ("mxnet.gluon.nn.Sequential", "is_hybrid", NEITHER),
        ("mxnet.gluon.nn.BatchNorm", "has_running_statistics", True),
        ("mxnet.gluon.nn.Dropout", "is_random", True),
        ("mxnet.gluon.loss.SDMLLoss", "traces", NEITHER),
        ("mxnet.gluon.loss.PoissonNLLLoss", "untraceable_options", ((1, "compute_full"),)),
        ("mxnet.gluon.rnn.ZoneoutCell", "untraceable_options", ((1, "zoneout_outputs"),)),
        ("mxnet.gluon.rnn.LSTM", "needs_states", TWO),
        ("mxnet.gluon.rnn.LSTM", "row_wise", False),
        ("mxnet.gluon.model_zoo.vision.resnet18_v1", "has_running_statistics", True),
        ("gluoncv.model_zoo.resnet50_v1d", "traces", ONE),
        # It asks `autograd.is_training()` what to return.
        ("gluoncv.model_zoo.yolo3_darknet53_voc", "traces", NEITHER),
        ("gluoncv.loss.SSDMultiBoxLoss", "is_hybrid", NEITHER),
    ],
)
def test_known_facts(name, field, expected):
    assert getattr(find(name), field) == expected


@pytest.mark.parametrize("table", ["operators", "objects", "python", "layers", "nets", "toolkits"])
def test_every_row_can_be_looked_up_by_its_canonical_name(table):
    for name in lookup.table(table):
        assert knowledge.canonical(name) == name
        assert find(name).name == name


@pytest.mark.parametrize("name", ["mxnet.nd.Custom", "mxnet.np.empty", "torch.relu", "nd:nothing"])
def test_what_was_not_probed_has_no_row(name):
    assert find(name) is None


def test_the_test_of_all_pairs_sees_the_known_faults():
    assert knowledge.stock_layer("mxnet.gluon.nn.Dense").agrees == BOTH
    assert knowledge.stock_layer("mxnet.gluon.nn.PReLU").trains_wrongly == BOTH
    assert knowledge.stock_layer("mxnet.gluon.rnn.LSTM").agrees == ONE


def test_get_model_is_known_by_the_name_of_the_model():
    factory = "mxnet.gluon.model_zoo.vision.get_model"
    assert knowledge.layer(factory, "MobileNet0.25").has_running_statistics
    assert not knowledge.layer(factory, "vgg11").has_running_statistics


def test_an_unknown_model_has_the_hazards_of_all_and_is_known_only_in_mxnets_own_zoo():
    unknown = knowledge.layer("mxnet.gluon.model_zoo.vision.get_model")
    assert unknown.traces == BOTH and unknown.has_running_statistics and unknown.is_random
    assert knowledge.layer("gluoncv.model_zoo.get_model") is None


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("mxnet.mod.Module", 1),
        ("mxnet.gluon.metric.Accuracy", 2),
        ("block:name_scope", 1),
        ("block:initialize(device)", 2),
        ("mxnet.gluon.nn.Dense(prefix)", 1),
        ("mxnet.gluon.nn.Dense(units)", None),
        # 2.0 lists `device` in its place, and accepts both.
        ("block:initialize(ctx)", None),
        ("mxnet.np.zeros(ctx)", None),
        ("mxnet.nd.relu", None),
        ("mxnet.nothing", None),
    ],
)
def test_only_in(name, version):
    assert knowledge.only_in(name) == version


def test_the_lists_of_names_agree_with_the_rows():
    def rows(names):
        found = [knowledge.method("np", name) or knowledge.method("nd", name) for name in names]
        assert all(found)
        return found

    assert all(row.waits for row in rows(knowledge.EXPLICIT_SYNCS | knowledge.NUMPY_STYLE_SYNCS))
    assert all(row.aliases_input and not row.waits for row in rows(knowledge.MOVES))
    assert all(row.is_attribute and not row.outputs for row in rows(knowledge.ARRAY_PROPERTIES))
    assert all(knowledge.function(e).effect == "clock" for e in knowledge.CLOCKS - {"time.clock"})
