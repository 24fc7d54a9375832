import json
import random

import pytest

from mxlint.source import serial
from mxlint.source.document import document_from_text
from mxlint.source.parse import parse

TEXT = "f(1, 1.0, 1e999, True, None, ..., '\\ud83d\\ude00', '😀', 0x" + "f" * 9000 + ")\n"


@pytest.fixture(scope="module")
def data():
    return serial.dump(parse(document_from_text("a.py", TEXT)))


def test_constants_keep_their_types(data):
    values = [each.value.value for each in serial.load(data, "a.py", TEXT).body[0].value.args]
    assert repr(values) == repr([1, 1.0, 1e999, True, None, ..., "\ud83d\ude00", "😀", ...])


def test_damage_is_a_value_error(data):
    rng = random.Random(3)
    for _ in range(200):
        cut = rng.randrange(len(data))
        for damaged in (data[:cut], data[:cut] + bytes([data[cut] ^ 1]) + data[cut + 1 :]):
            with pytest.raises(ValueError, match="checksum"):
                serial.load(damaged, "a.py", TEXT)
    with pytest.raises(ValueError, match="checksum"):
        serial.load(data, "a.py", TEXT + "\n")


def test_wrong_content_under_a_right_checksum_never_makes_a_cycle(data):
    rng = random.Random(4)
    refused = 0
    for _ in range(500):
        content = json.loads(data[4:].decode(errors="surrogatepass"))
        lists = [content]
        for each in lists:
            lists += [item for item in each if isinstance(item, list) and item]
        chosen = rng.choice(lists)
        chosen[rng.randrange(len(chosen))] = rng.choice(
            [-1, 0, 1, 12, 20, 10**9, "a", None, [], {}]
        )
        payload = json.dumps(content).encode()
        try:
            module = serial.load(serial._checksum(payload, TEXT) + payload, "a.py", TEXT)
        except ValueError:
            refused += 1
            continue
        nodes = list(module.body)
        for node in nodes:
            nodes += node.children()
            assert len(nodes) < 30
    assert refused > 250
