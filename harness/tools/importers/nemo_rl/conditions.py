"""The few kinds of `if` in the scripts whose outcome is known without running anything."""

import re
from dataclasses import dataclass

from tree_sitter import Node

from harness.tools.importers.bash_syntax import descendants, parts_of, source_of
from harness.tools.importers.bash_words import Computed, FromEnvironment, Scope, Word, known

_METRIC_IN_JQ = re.compile(r'\bjq\b.*?(?:\.key == |has\()"([^"]+)".*\bmax\b', re.DOTALL)


@dataclass(frozen=True)
class Decision:
    """How the condition comes out on a whole run, with the required variables set."""

    holds: bool
    progress: str | None = None  # the metric whose last step it reads
    variable: FromEnvironment | None = None  # the variable that it asks about


def decide(statement: Node, scope: Scope, script: str) -> Decision | None:
    test = parts_of(statement)[0]
    if test.type != "test_command" or len(parts_of(test)) != 1:
        return None
    [expression] = parts_of(test)
    match [source_of(child) for child in expression.children], expression.children:
        case [_, "-ge" | "-eq" | "-lt" | "-ne" as symbol, _], [left, _, right]:
            match scope.word(left):
                case [Computed(source)] if _is_max_steps(scope.word(right), scope):
                    if metric := _METRIC_IN_JQ.search(source[:1000]):
                        return Decision(symbol in ("-ge", "-eq"), progress=metric[1])
        case ["-z" | "-n" as symbol, _], [_, operand]:
            match word := scope.word(operand):
                case [FromEnvironment(_, None) as variable]:
                    return Decision(symbol == "-n", variable=variable)
                case [FromEnvironment(_, ()) as variable]:
                    # Optional, unless the script gives up without it.
                    is_set = symbol == "-z" and only_stops(branches(statement)[0])
                    return Decision(is_set == (symbol == "-n"), variable=variable)
            if (text := known(word)) is not None:
                return Decision(bool(text) == (symbol == "-n"))
        case [left, "=~", pattern], _ if "BASH_SOURCE[1]" in left:
            if names := re.fullmatch(r"\(?([\w|]+)\)?", pattern):
                return Decision(any(name in script for name in names[1].split("|")))
    return None


def _is_max_steps(word: Word, scope: Scope) -> bool:
    steps = scope.value("MAX_STEPS")
    return word == steps or (known(word) or "") == known(steps)


def branches(statement: Node) -> tuple[list[Node], list[Node]]:
    """The statements for when the condition holds, and those for when it does not."""
    _, *body = parts_of(statement)
    if body and body[-1].type == "else_clause":
        return body[:-1], parts_of(body[-1])
    return body, []


def only_stops(statements: list[Node]) -> bool:
    """Whether they do no more than print and exit."""
    inside = [node for statement in statements for node in descendants(statement)]
    commands = {source_of(node) for node in inside if node.type == "command_name"}
    return "exit" in commands and commands <= {"echo", "exit"}
