"""Where samples come from, and what shows that they are handled as they arrive."""

from __future__ import annotations

import re

from mxlint.knowledge.rows import words

LISTINGS = words("""
    os.listdir glob.glob glob.iglob builtins.open io.open csv.reader csv.DictReader json.load
    pickle.load
""")
"""Functions whose items are all there when they return."""
POSITIONS = words("range xrange trange arange linspace permutation")
"""Functions that give numbers to look samples up by."""
_UNIFORM_DATASETS = re.compile(r".*\.(\w*MNIST|CIFAR\d+|ArrayDataset)")
_INTERACTIVE = re.compile(r"cv2\.(imshow|waitKey)|matplotlib\..*|builtins\.input|time\.sleep")


def has_one_shape(dataset: str) -> bool:
    return bool(_UNIFORM_DATASETS.fullmatch(dataset))


def is_interactive(function: str) -> bool:
    return bool(_INTERACTIVE.fullmatch(function))
