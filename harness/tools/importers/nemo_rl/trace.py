"""Follows a script through its variables, helpers and wrappers, and lists what it would run."""

import posixpath
import re
import textwrap
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tree_sitter import Node

from harness.tools.importers.bash_syntax import (
    descendants,
    parse_file,
    parts_of,
    place_of,
    source_of,
)
from harness.tools.importers.bash_words import (
    Computed,
    Scope,
    Symbol,
    Word,
    as_bash,
    known,
    whole_number,
    with_defaults,
)
from harness.tools.importers.nemo_rl import conventions
from harness.tools.importers.nemo_rl.conditions import branches, decide, only_stops
from harness.tools.importers.outcome import CannotImport, Omission

MAX_FILES = 20
_FAILS = re.compile(r"exit +[1-9]")


Definitions = tuple[tuple[str, str], ...]  # names, each with the bash that defines it


@dataclass(frozen=True)
class Guard:
    """`if COMMAND; then exit 1; fi`, or with `holds` false, `if ! COMMAND`."""

    words: list[Word]
    holds: bool


@dataclass(frozen=True)
class ShellStep:
    """A command. One with no words is a construct that was not followed, such as a loop."""

    place: str
    source: str
    statement: str = ""  # the source, with its pipes and redirections
    definitions: Definitions = ()  # of the variables and functions that the statement uses
    words: list[Word] = field(default_factory=list)
    env: dict[str, Word] = field(default_factory=dict)
    stops_if: Guard | None = None


@dataclass
class ScriptTrace:
    steps: list[ShellStep] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)  # the script's, then those it hands over to
    progress: str | None = None
    left_out: list[Omission] = field(default_factory=list)
    required: dict[str, ShellStep] = field(default_factory=dict)  # variables that must be set
    files_read: int = 0
    # Functions, and variables whose value only a command can tell, by name.
    computed: dict[str, Definitions] = field(default_factory=dict)


def trace_script(checkout: Path, script: str) -> ScriptTrace:
    trace = ScriptTrace()
    _ScriptReader(checkout, trace, Scope(), script).run([])
    return trace


class _Exit(Exception):
    pass


@dataclass(frozen=True)
class _ScriptReader:
    checkout: Path
    trace: ScriptTrace
    scope: Scope
    file: str
    conventional: frozenset[str] = frozenset()  # set already, if this is a shared file

    def run(self, arguments: list[Word]) -> None:
        self.trace.scopes.append(self.scope)
        self.scope.variables |= {"0": [(self.file,)], "@": arguments}
        tree = self._tree()
        with suppress(_Exit):
            self._each(parts_of(tree))
        self._note_unread_variables(tree)

    def _tree(self) -> Node:
        self.trace.files_read += 1
        if self.trace.files_read > MAX_FILES:
            raise CannotImport(f"It sources or calls over {MAX_FILES} files, or itself.")
        return parse_file(self.checkout, self.file)

    def _each(self, statements: list[Node]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: Node) -> None:
        parts = parts_of(node)
        match node.type:
            case "function_definition":
                self._keep(source_of(parts[0]), node)  # A call of it is a step like any other.
            case "variable_assignment":
                self._assign(node)
            case "variable_assignments":
                self._each(parts)
            case "declaration_command":
                self._declare(node)
            case "command":
                self._command(node)
            case "redirected_statement" if all(map(_only_sends_output, parts[1:])):
                self._statement(parts[0])
            case "pipeline" if all(source_of(part).split()[0] == "tee" for part in parts[1:]):
                self._statement(parts[0])
            case "list" if node.children[1].type == "&&" and parts[0].type != "test_command":
                self._each(parts)
            case "if_statement" if not any(part.type == "elif_clause" for part in parts):
                self._conditional(node)
            case _:
                self._not_followed(node)

    def _assign(self, node: Node) -> None:
        target, *value = parts_of(node)
        name, variables = source_of(target), self.scope.variables
        appends = node.children[1].type == "+="
        if name in self.conventional:
            return
        if value and value[0].type == "array":
            before = variables.get(name, []) if appends else []
            variables[name] = before + self.scope.words(parts_of(value[0]))
            return
        word = (self.scope.value(name) if appends else ()) + self.scope.word(*value)
        if name == "SCRIPT_DIR" and known(word) is None:
            word = (posixpath.dirname(self.file),)
        if name == "MAX_STEPS" and (steps := whole_number(with_defaults(word))):
            word = (Symbol("max_steps", str(steps)),)
        if as_bash(word, conventions.IN_BASH) is None:
            self._keep(name, node)
        variables[name] = [word]

    def _keep(self, name: str, node: Node) -> None:
        self.trace.computed[name] = (*self._definitions(node), (name, source_of(node)))

    def _definitions(self, node: Node) -> Definitions:
        found: list[tuple[str, str]] = []
        used = (n for n in descendants(node) if n.type in ("variable_name", "command_name"))
        for name in dict.fromkeys(map(source_of, used)):
            words = self.scope.variables.get(name, [])
            values = [as_bash(word, conventions.IN_BASH) for word in words]
            if name not in self.scope.variables or None in values:
                found += self.trace.computed.get(name, ())
                continue
            value = values[0] if len(values) == 1 else f"({' '.join(map(str, values))})"
            export = "export " * (name in self.scope.exported)
            found.append((name, f"{export}{name}={conventions.DEFINED_IN_BASH.get(name, value)}"))
        return tuple(dict.fromkeys(found))

    def _declare(self, node: Node) -> None:
        for part in parts_of(node):
            name = source_of(part).partition("=")[0].rstrip("+")
            if self.conventional and name == "PYTHONPATH":
                continue  # The stack puts the checkout on it.
            if part.type == "variable_assignment":
                self._assign(part)
            if node.children[0].type == "export":
                self.scope.exported.add(name)

    def _command(self, node: Node) -> None:
        parts = [part for part in parts_of(node) if not part.type.endswith("_redirect")]
        words = self.scope.words(part for part in parts if part.type != "variable_assignment")
        before = replace(self, scope=Scope(dict(self.scope.variables), set(self.scope.exported)))
        for part in parts:
            if part.type == "variable_assignment":
                before._assign(part)
                before.scope.exported.add(source_of(parts_of(part)[0]))
        exported = sorted(before.scope.exported & before.scope.variables.keys())
        env = {name: before.scope.value(name) for name in exported}
        replaces_shell = words[:1] == [("exec",)] and len(words) > 1
        words = words[replaces_shell:]
        match [known(word) for word in words]:
            case ["source" | ".", str(file)]:
                self._source(self._located(file))
            case ["exit", *_]:
                raise _Exit
            case ["bash" | "sh", str(file), *_] if self._is_test(file):
                self._hand_over(file, words[2:], env)
            case [str(file), *_] if self._is_test(file):
                self._hand_over(file, words[1:], env)
            case [_, *_]:
                self.trace.steps.append(replace(self._step(node), words=words, env=env))
        if replaces_shell:
            raise _Exit

    def _source(self, file: str) -> None:
        given = conventions.set_by(file, self.scope)
        self.scope.variables |= {name: [word] for name, word in given.items()}
        if not given or (self.checkout / file).exists():
            helper = replace(self, file=file, conventional=frozenset(given))
            helper._each(parts_of(helper._tree()))

    def _hand_over(self, file: str, arguments: list[Word], env: dict[str, Word]) -> None:
        scope = Scope({name: [word] for name, word in env.items()}, set(env))
        _ScriptReader(self.checkout, self.trace, scope, self._located(file)).run(arguments)

    def _conditional(self, node: Node) -> None:
        then, otherwise = branches(node)
        if self.conventional and only_stops(then) and not otherwise:
            return  # The shared files' checks of how they were called.
        decision = decide(node, self.scope, known(self.scope.value("0")) or "")
        if decision is None:
            self._not_followed(
                node, self._guard(node) if only_stops(then) and not otherwise else None
            )
            return
        self.trace.progress = decision.progress or self.trace.progress
        taken, other = (then, otherwise) if decision.holds else (otherwise, then)
        if decision.variable and only_stops(other):
            self.trace.required[decision.variable.name] = self._step(node)
        elif decision.variable and other:
            reason = "A branch that depends on an environment variable. The usual case is taken."
            self.trace.left_out.append(Omission(place_of(node, self.file), source_of(node), reason))
        self._each(taken)

    def _guard(self, node: Node) -> Guard | None:
        test = parts_of(node)[0]
        command = parts_of(test)[0] if test.type == "negated_command" else test
        exits = (n for n in descendants(node) if n.type == "command" and _FAILS.match(source_of(n)))
        if command.type != "command" or not any(exits):
            return None
        return Guard(self.scope.words(parts_of(command)), holds=command is test)

    def _not_followed(self, node: Node, guard: Guard | None = None) -> None:
        self.trace.steps.append(replace(self._step(node), stops_if=guard))
        for inner in descendants(node):
            if inner.type == "variable_assignment":
                name = source_of(parts_of(inner)[0])
                unknown = Computed(f"the statement at {place_of(node, self.file)}")
                self.scope.variables[name] = [(unknown,)]
                self.trace.computed.pop(name, None)  # The step itself defines it.

    def _note_unread_variables(self, tree: Node) -> None:
        uses = Counter(source_of(n) for n in descendants(tree) if n.type == "variable_name")
        for node in parts_of(tree):
            name = source_of(node).partition("=")[0]
            unread = uses[name] == 1 and name not in conventions.BOOKKEEPING
            if node.type == "variable_assignment" and unread:
                reason = "A setting for NeMo-RL's launch tooling, or one that nothing reads."
                self.trace.left_out.append(
                    Omission(place_of(node, self.file), source_of(node), reason)
                )

    def _step(self, node: Node) -> ShellStep:
        whole = node
        while whole.parent and whole.parent.type in ("redirected_statement", "pipeline"):
            whole = whole.parent
        statement = textwrap.dedent(" " * whole.start_point[1] + source_of(whole)).lstrip()
        if "<<" in statement:
            statement = source_of(whole)  # The indentation of a here-document is part of it.
        return ShellStep(
            place_of(node, self.file), source_of(node), statement, self._definitions(whole)
        )

    def _located(self, file: str) -> str:
        """Scripts name their neighbours by $SCRIPT_DIR, or else as if run from their folder."""
        path = posixpath.normpath(file)
        if path.startswith(conventions.SUITES_FOLDER) or (self.checkout / path).exists():
            return path
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.file), path))

    def _is_test(self, file: str) -> bool:
        if not file.endswith(".sh"):
            return False
        path = self._located(file)
        return path.startswith(conventions.SUITES_FOLDER) and (self.checkout / path).is_file()


def _only_sends_output(redirect: Node) -> bool:
    # The grammar files arguments that follow a redirection under it.
    targets = [part for part in parts_of(redirect) if part.type != "file_descriptor"]
    to_log = re.match(r"[0-9&]?>(&|.*LOG)", source_of(redirect))
    return len(targets) == 1 and to_log is not None
