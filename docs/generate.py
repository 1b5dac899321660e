"""Writes the reference pages that come from the code. A test holds them up to date."""

import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

import check_metrics
from check_metrics.cli import _parser
from harness import api, suite
from harness.cli.app import app
from harness.recipe.schema import keys_of
from harness.trainer.config import TrainerConfig

FOLDER = Path(__file__).with_name("reference")
MARK = "<!-- docs/generate.py writes the rest of this page. -->"
# These are listed once, above the commands.
COMMON = ("--suite", "--set", "--launcher", "--jobs", "--json")
FROM_THE_RUN = ("seed", "max_steps", "run_dir", "gpus")


def table(headings: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [" | ".join(" ".join(c.split()).replace("|", "\\|") for c in row) for row in rows]
    rule = "---|" * (headings.count("|") + 1)
    return "\n".join([f"| {headings} |", f"|{rule}", *(f"| {line} |" for line in lines)])


def commands() -> Iterator[str]:
    def leaves(command: Any, name: str) -> Iterator[tuple[str, Any]]:
        if not hasattr(command, "commands"):
            yield name, command
        for word, inner in getattr(command, "commands", {}).items():
            yield from leaves(inner, f"{name} {word}")

    def row(option: Any) -> tuple[str, str]:
        value = "" if option.is_flag else f" {option.metavar or option.name.upper()}"
        return f"`{' / '.join([option.opts[0], *option.secondary_opts])}{value}`", option.help or ""

    found = dict(leaves(typer.main.get_command(app), "converge"))
    usual = {o.opts[0]: o for o in found["converge run"].params if o.opts[0] in COMMON}
    yield table("Common option | Meaning", map(row, usual.values()))
    for name, command in found.items():
        words, rows = [name], []
        for one in command.params:
            flag = one.opts[0]
            if not flag.startswith("-"):
                words.append(one.metavar or one.name.upper())
            elif flag in usual and usual[flag].help == one.help:
                words.append(f"[{flag}]")
            else:
                rows.append(row(one))
        yield from (f"## {name}", f"`{' '.join(words)}`", inspect.cleandoc(command.help))
        yield from [table("Option | Meaning", rows)] * bool(rows)
    yield from ("## check-metrics", "`check-metrics HISTORY CHECK...`")
    options = (one for one in _parser()._actions[1:] if one.option_strings)
    yield table(
        "Option | Meaning",
        (
            (f"`{' '.join(filter(None, [*o.option_strings, o.metavar]))}`", o.help % vars(o))
            for o in options
        ),
    )


def keys() -> Iterator[str]:
    def of_trainer(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str, str]]:
        for name, field in model.model_fields.items():
            if inspect.isclass(field.annotation) and issubclass(field.annotation, BaseModel):
                yield from of_trainer(field.annotation, f"{prefix}{name}.")
            elif field.description and prefix + name not in FROM_THE_RUN:
                is_shown = not field.is_required() and field.default not in (None, (), {})
                yield (
                    prefix + name,
                    json.dumps(field.default) if is_shown else "",
                    field.description,
                )

    for title, rows in (
        ("Recipe keys", keys_of("recipe")),
        ("Site keys", keys_of("site")),
        ("Trainer keys", of_trainer(TrainerConfig)),
    ):
        yield f"## {title}"
        cells = ((f"`{key}`", default and f"`{default}`", text) for key, default, text in rows)
        yield table("Key | Default | Meaning", cells)


def python_api() -> Iterator[str]:
    for module in (api, check_metrics, suite):
        rows = []
        for name in module.__all__:
            thing, shown = getattr(module, name), name
            if inspect.isfunction(thing):
                bare = [
                    one.replace(annotation=one.empty, default=one.empty)
                    for one in inspect.signature(thing).parameters.values()
                ]
                shown += str(inspect.Signature(bare))
            rows.append((f"`{shown}`", inspect.getdoc(thing).partition("\n\n")[0]))
        yield from (f"## {module.__name__}", table("Name | Meaning", rows))


def pages() -> dict[Path, str]:
    made = {}
    for name, blocks in (("commands", commands), ("keys", keys), ("api", python_api)):
        path = FOLDER / f"{name}.md"
        made[path] = "\n\n".join([path.read_text().partition(MARK)[0] + MARK, *blocks()]) + "\n"
    return made


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
