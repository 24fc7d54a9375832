"""Parse deep and large inputs under a cap on memory and time, and print what became of each."""

import json
import resource

from mxlint.source import serial
from mxlint.source.document import Unreadable, document_from_text
from mxlint.source.parse import check_syntax, parse
from mxlint.source.syntax import compiles

FORMS = {
    "sum": lambda n: "x = " + "a + " * n + "a",
    "continued sum": lambda n: "x = " + "a + \\\n" * n + "a",
    "sum in brackets": lambda n: "x = (" + "a +  # )\n" * n + "a)",
    "sum in an f-string": lambda n: "f'{" + "a + " * n + "a}'",
    "calls": lambda n: "a" + ".b()" * n,
    "signs": lambda n: "-" * n + "1",
    "nots": lambda n: "not " * n + "1",
    "conditionals": lambda n: "a if b else " * n + "c",
    "lambdas": lambda n: "lambda a, b: " * n + "1",
    "clauses": lambda n: "[a " + "for a, b in c " * n + "]",
    "strings": lambda n: "(" + "'a'\n" * n + ")",
    "elifs": lambda n: "if a: b\n" + "elif a:\n  if c: d\n" * n,
    "lists": lambda n: "[" * (n // 4) + "]" * (n // 4),
    "items": lambda n: "[" + "-1, " * (n * 10) + "]",
}


def outcome(text):
    document = document_from_text("a.py", text)
    compiles(document.text)
    try:
        check_syntax(document)
        module = parse(document)
    except Unreadable as error:
        return error.cause
    loaded = serial.load(serial.dump(module), "a.py", document.text)
    return "parsed" if loaded.body[0].text == text.strip() else "wrong span"


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    print(json.dumps({name: [outcome(f(600)), outcome(f(30_000))] for name, f in FORMS.items()}))
