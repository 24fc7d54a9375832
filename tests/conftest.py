"""Interpreters that have MXNet. `make test` builds them and names them in the environment."""

import os

import pytest


def _interpreter(variable):
    path = os.environ.get(variable)
    if not path:
        pytest.skip(f"{variable} names no interpreter; `make test` sets it")
    return os.path.abspath(path)


@pytest.fixture(scope="session")
def mxnet_python():
    return _interpreter("MXLINT_TEST_MXNET")


@pytest.fixture(scope="session")
def mxnet2_python():
    return _interpreter("MXLINT_TEST_MXNET2")


@pytest.fixture(scope="session")
def old_mxnet_python():
    return _interpreter("MXLINT_TEST_OLD_MXNET")


@pytest.fixture
def plain_mxnet(monkeypatch):
    """For tests that start an MXNet interpreter themselves."""
    monkeypatch.setenv("PYTHONPATH", os.path.join(os.path.dirname(__file__), "shim"))
