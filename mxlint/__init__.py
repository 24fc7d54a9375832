"""Find slow Apache MXNet code, fix it, and measure the gain. See `mxlint.api`."""

# Every command imports this file, so it imports nothing: not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from mxlint.api import check, compare, fix

# `mxlint.verify` is a package; the function of that name is `mxlint.api.verify`.
__all__ = ["check", "compare", "fix"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'mxlint' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("mxlint.api"), name)
