"""No help text advises what its fix withholds."""

from mxlint.findings import Fix, Note


def advice_with(fix: Fix | Note, advice: str) -> str:
    if isinstance(fix, Fix):
        return advice
    return f"remove the obstacle in the last note; only then {advice}"
