"""Rules whose answer depends on the MXNet that the code runs on."""

import pytest
from marked import FIXTURES, lay_out
from test_fixtures import check

FLAGS = "static_alloc=True, static_shape=True"


@pytest.mark.parametrize(
    ("version", "options", "fixed", "left"),
    [
        ("1.1", FLAGS, "", 0),
        ("1.1", f"True, {FLAGS}, inline_limit=3", "True, inline_limit=3", 0),
        ("1.3", FLAGS, FLAGS, 0),
        ("1.5", "backend='MKLDNN'", "backend='MKLDNN'", 1),
        ("1.9", "partition_if_dynamic=True, static_alloc=True", "static_alloc=True", 0),
        ("2.0", "backend='MKLDNN'", "backend='MKLDNN'", 1),
        ("2.0", "True, True", "True, True", 0),
    ],
)
def test_hybridize_options(tmp_path, version, options, fixed, left):
    source = "from mxnet import gluon\nnet = gluon.nn.Dense(4)\nnet.hybridize({})\n"
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "net.py").write_text(source.format(options))
    assert len(check(tmp_path, "--select", "MX108", "--mxnet-version", version, "--fix")) == left
    assert (tmp_path / "net.py").read_text() == source.format(fixed)


@pytest.mark.parametrize(("version", "count"), [("1.2", 0), ("1.3", 1), ("1.9", 1), ("2.0", 0)])
def test_only_some_versions_join_recurrent_weights(tmp_path, version, count):
    folder = lay_out(FIXTURES / "MX401" / "run_scoring.py", tmp_path / "case")
    assert len(check(folder, "--select", "MX401", "--mxnet-version", version)) == count
