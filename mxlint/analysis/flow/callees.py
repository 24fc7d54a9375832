"""Who receives the arguments of a call: a parameter in the project, or a library."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event, ProjectCall
from mxlint.analysis.values import Api, Const, Object, Unknown
from mxlint.knowledge.calls import MAKE_TEXT
from mxlint.source import tree


def parameters_for(
    argument: tree.Argument, call: tree.Call, followed: ProjectCall
) -> list[tree.Parameter]:
    """The parameters that an argument may be bound to."""
    parameters = followed.function.node.params
    if argument.keyword:
        named = [each for each in parameters if each.name == argument.keyword]
        return named or [each for each in parameters if each.kind == "**"]
    written = [each for each in call.args if not each.keyword and each.star != "**"]
    implicit = len(followed.args.positional) - len(written)  # `self`, or a partial's arguments
    if implicit < 0 or any(each.star for each in written) or argument.star:
        return parameters[1 if followed.function.owner else 0 :]
    position = implicit + written.index(argument)
    plain = [each for each in parameters if not each.kind]
    return plain[position : position + 1] or [each for each in parameters if each.kind == "*"]


def is_library_call(event: Event) -> bool:
    if event.kind == "run":
        return not isinstance(event.receiver, Object)
    if event.kind == "call":  # any other receiver is project code that was not followed
        return isinstance(event.receiver, Unknown | Api)
    return event.kind == "method"


def only_shows(event: Event) -> bool:
    """Whether the call only turns its arguments into text, as `print` and logging do."""
    if event.kind == "method":
        is_text = isinstance(event.receiver, Const) and event.name == "format"
        library = getattr(event.receiver, "library", "")
        return is_text or (library == "logging" and event.name in knowledge.LOG_METHODS)
    is_logged = event.name.startswith("logging.") and event.short_name in knowledge.LOG_METHODS
    return is_logged or event.name in MAKE_TEXT


def has_known_receiver(event: Event) -> bool:
    if event.kind == "call" or not isinstance(event.receiver, Unknown):
        return True
    return event.receiver.library in ("builtins", "numpy")
