"""Who receives the arguments of a call: a parameter in the project, or a library."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event, ProjectCall
from mxlint.analysis.values import Api, Const, Object, Unknown
from mxlint.source import tree

_SHOWS = ("builtins.print", "builtins.str", "builtins.repr", "builtins.format")


def parameters_for(
    argument: tree.Argument, call: tree.Call, followed: ProjectCall
) -> list[tree.Parameter]:
    """The parameters that an argument may be bound to."""
    parameters = followed.function.node.params
    if argument.keyword:
        named = [each for each in parameters if each.name == argument.keyword]
        return named or [each for each in parameters if each.kind == "**"]
    written = [each for each in call.args if not each.keyword and each.star != "**"]
    implicit = len(followed.args.positional) - len(written)
    if implicit < 0 or any(each.star for each in written) or argument.star:
        return parameters[1 if followed.function.owner else 0 :]
    position = implicit + written.index(argument)
    plain = [each for each in parameters if not each.kind]
    return plain[position : position + 1] or [each for each in parameters if each.kind == "*"]


def is_library_call(event: Event) -> bool:
    if event.kind == "run":
        return not isinstance(event.receiver, Object)
    is_skipped = event.kind == "call" and not isinstance(event.receiver, Unknown | Api)
    return event.kind in ("call", "method") and not is_skipped


def only_shows(event: Event) -> bool:
    if event.kind == "method":
        is_text = isinstance(event.receiver, Const) and event.name == "format"
        library = getattr(event.receiver, "library", "")
        return is_text or (library == "logging" and event.name in knowledge.LOG_METHODS)
    is_logged = event.name.startswith("logging.") and event.short_name in knowledge.LOG_METHODS
    return is_logged or event.name in _SHOWS


def has_known_receiver(event: Event) -> bool:
    receiver = event.receiver
    is_plain_data = getattr(receiver, "library", "") in ("builtins", "numpy")
    return event.kind == "call" or not isinstance(receiver, Unknown) or is_plain_data
