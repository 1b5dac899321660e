"""Runs a trainer's own entry point until its config is parsed, and looks for its model and data.

    python rehearse.py REQUEST.json [ARGUMENT]...

It runs in the trainer's Python, which may not have the harness. A trainer takes long to import,
so one process rehearses several commands. Each ARGUMENT goes before every command's own.
"""

import argparse
import functools
import importlib.util
import json
import os
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_CONFIG_NAMES = ("config", "cfg", "args")
_DATA_SUFFIXES = (".json", ".jsonl", ".parquet", ".csv")
_ON_THE_HUB = {"model": "config.json", "dataset": "README.md"}


class Parsed(BaseException):
    """Ends the program. It is no Exception, so that the trainer does not catch it."""

    def __init__(self, configs: list[Any]) -> None:
        self.configs = configs


class FlagWatch:
    """Notes the flags that argparse takes, since slime ignores those that it does not know."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.known: set[str] = set()
        parse = argparse.ArgumentParser.parse_known_args

        def watched(parser: Any, args: Any = None, namespace: Any = None) -> Any:
            words = list(sys.argv[1:] if args is None else args)
            self.known |= set(parser._option_string_actions)
            parsed, left = parse(parser, words, namespace)
            self.taken |= set(words) - set(left)
            return parsed, left

        argparse.ArgumentParser.parse_known_args = watched  # type: ignore[assignment]


def replace(dotted: str, make: Callable[[Any], Any]) -> None:
    path, _, name = dotted.rpartition(".")
    owner = pkgutil.resolve_name(path)
    if (old := getattr(owner, name, None)) is not None:
        new = make(old)
        setattr(owner, name, property(new) if isinstance(old, property) else new)


def end_before(*_: Any, **__: Any) -> None:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    raise Parsed([frame.f_locals.get(name) for frame in frames for name in _CONFIG_NAMES])


def end_after(parse: Callable[..., Any]) -> Callable[..., Any]:
    def parse_and_end(*arguments: Any, **keywords: Any) -> None:
        raise Parsed(list(parse(*arguments, **keywords)))

    return parse_and_end


def prepare(request: dict[str, Any]) -> None:
    for dotted in request["ends_before"]:
        replace(dotted, lambda _: end_before)
    for dotted in request["ends_after"]:
        replace(dotted, end_after)
    for dotted, answer in request["answers"].items():
        replace(dotted, lambda _, answer=answer: lambda *_, **__: answer)  # type: ignore[misc]


def is_absent(program: list[str]) -> bool:
    if program[0] == "-m":
        return importlib.util.find_spec(program[1]) is None
    return not Path(program[0]).exists()


def start(program: list[str], arguments: list[str]) -> None:
    sys.argv = [program[-1], *arguments]
    if program[0] == "-m":
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program[0], run_name="__main__")


def value_of(key: str, configs: list[Any], default: Any) -> Any:
    for value in configs:
        with suppress(Exception):  # OmegaConf has errors of its own for an absent key
            for part in key.split("."):
                value = value[part] if hasattr(value, "keys") else getattr(value, part)
            return value
    return default


@functools.cache
def look_for(kind: str, name: str) -> tuple[str, str]:
    """Whether it is "found", "missing" or "unknown", and what was seen."""
    if "://" in name or "${" in name:
        return "unknown", "Only the trainer can resolve it."
    # slime and miles take a slice of a file, as in data.jsonl@[0:100].
    if Path(os.path.expanduser(name.partition("@[")[0])).exists():  # noqa: PTH111
        return "found", ""
    is_path = name.startswith(("/", ".", "~")) or name.endswith(_DATA_SUFFIXES)
    if kind == "path" or is_path or name.count("/") > 1:
        return "missing", "There is no such file or folder."
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        return "unknown", "It is no folder, and huggingface_hub is not installed."
    try:
        hf_hub_download(name.partition(":")[0], _ON_THE_HUB[kind], repo_type=kind)
    except Exception as error:
        if type(error).__name__ == "RemoteEntryNotFoundError":
            return "found", ""  # The repository answered, and lacks only that file.
        return "missing", f"It is no folder, nor cached, nor on the hub ({type(error).__name__})."
    return "found", ""


def inputs_of(command: dict[str, Any], configs: list[Any]) -> Iterator[list[str]]:
    for key, (kind, given) in command["inputs"].items():
        value = value_of(key, configs, given)
        names = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else value
        for name in names:
            if isinstance(name, str) and name:
                yield [key, name, *look_for(kind, name)]


def rehearse(request: dict[str, Any], command: dict[str, Any], watch: FlagWatch) -> dict[str, Any]:
    result: dict[str, Any] = {"outcome": "ended"}
    configs: list[Any] = []
    arguments = [*request["first_arguments"], *command["arguments"]]
    watch.taken, watch.known = set(), set()
    is_prepared = command is not request["commands"][0]
    try:
        if not is_prepared:
            if is_absent(request["program"]):
                return {"outcome": "absent"}
            prepare(request)
            is_prepared = True
        start(request["program"], arguments)
    except Parsed as parsed:
        result["outcome"], configs = "parsed", parsed.configs
        flags = [word for word in arguments if word.startswith("--") and word not in watch.taken]
        result["ignored"] = [flag.partition("=")[0] for flag in flags]
    except SystemExit as ending:
        if ending.code:
            print(ending.code if isinstance(ending.code, str) else "", file=sys.stderr)
            result["outcome"] = "exited"
    except Exception as error:
        traceback.print_exc()
        *_, place = frames = traceback.extract_tb(error.__traceback__)
        modules = {frame.filename for frame in frames if frame.name == "<module>"}
        is_import = isinstance(error, ImportError) or len(modules) > 1 or not is_prepared
        result = {
            "outcome": "unimportable" if is_import else "raised",
            "error": f"{type(error).__name__}: {str(error) or place.line}",
            "where": f"{place.filename}:{place.lineno}",
        }
    return result | {"flags": sorted(watch.known), "inputs": list(inputs_of(command, configs))}


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text()) | {"first_arguments": sys.argv[2:]}
    program = request["program"]
    sys.path[0] = str(Path.cwd() if program[0] == "-m" else Path(program[0]).resolve().parent)
    watch = FlagWatch()
    for command in request["commands"]:
        os.environ.update(command["env"])
        with Path(command["log"]).open("w") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        result = rehearse(request, command, watch)
        sys.stdout.flush()
        # An earlier command may have left something behind, so a failure counts only if first.
        is_parsed = result["outcome"] == "parsed"
        if is_parsed or command is request["commands"][0]:
            Path(command["result"]).write_text(json.dumps(result))
        if not is_parsed:
            break
    os._exit(0)  # without waiting for any thread that the trainer started


if __name__ == "__main__":
    main()
