import json
import os
import shlex
from pathlib import Path

import pytest

from harness.errors import ConfigError, RecipeError
from harness.recipe.project import Project
from harness.runs.plan import plan_run

KEYS = {"stack": "command", "command": ["train"], "metrics": "log.jsonl", "suites": ["nightly"]}
RECIPE = "".join(f"{key}: {json.dumps(value)}\n" for key, value in KEYS.items())


def names():
    return sorted(template.name for template in Project().catalog.all())


def test_recipes_are_found_behind_links_and_in_any_folder(write):
    for name in ("ppo/baselines/a.yaml", "baselines/b.YML", "../team/c.yaml", "x.yaml/d.yaml"):
        write(name, RECIPE)
    Path("recipes/team").symlink_to("../team")
    Path("recipes/again").symlink_to("ppo")
    assert names() == ["a", "b", "c", "d"]
    assert Project().catalog.one("team/c.yaml").path == Project().catalog.one("c").path


@pytest.mark.parametrize(
    ("target", "says"),
    [("gone", "leads nowhere"), ("link", "leads nowhere"), (".", "leads back"), ("..", "back")],
)
def test_a_bad_link_is_an_error(write, target, says):
    write("good.yaml", RECIPE)
    Path("recipes/link").symlink_to(target)
    with pytest.raises(RecipeError, match=f"recipes/link: .*{says}"):
        names()


def test_a_folder_that_cannot_be_read_is_an_error(write, monkeypatch):
    write("good.yaml", RECIPE)
    write("locked/other.yaml", RECIPE)
    scandir = os.scandir  # Permissions do not stop root.

    def refusing(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(RecipeError, match="recipes/locked: This folder cannot be read"):
        names()


def test_a_pipe_is_not_opened(write):
    write("good.yaml", RECIPE)
    os.mkfifo("recipes/pipe.yaml")
    with pytest.raises(RecipeError, match="not a regular file"):
        names()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.yaml.txt", RECIPE.encode("utf-16")),
        ("mine.yaml ", RECIPE),
        ("mine.ymal", RECIPE),
        ("mine", "# Mine\r\nextends: good.yaml\r\n"),
        ("mine.json", json.dumps(KEYS)),
        ("mine.json", json.dumps(KEYS, indent=2)),
        ("mine.toml", 'stack = "command"\n'),
    ],
)
def test_a_recipe_under_another_suffix_is_an_error(write, name, content):
    write("good.yaml", RECIPE)
    write(name, content)
    with pytest.raises(RecipeError, match="looks like a recipe"):
        names()


def test_other_files_are_left_alone(write):
    for name in ("good.yaml", "good.yaml.bak", "good.yaml~", "README.md", "_mine.json"):
        write(name, RECIPE)
    write("deepspeed.yaml.j2", "stage: {{ stage }}")
    write("data.jsonl", '{"prompt": "stack: push"}\n')
    write("baselines/good.cpu.json", json.dumps({"baseline_format": 1, "about": KEYS}))
    assert names() == ["good"]


@pytest.mark.parametrize("folder", ["Recipes", "link"])
def test_a_recipes_folder_that_is_off_does_not_bring_in_the_bundled_ones(write, folder):
    write("good.yaml", RECIPE)
    Path("recipes").rename(folder)
    if folder == "link":
        Path("recipes").symlink_to("gone")
    with pytest.raises(RecipeError, match=r"(?i)recipes: "):
        names()


def test_a_name_that_three_files_claim_goes_to_none(write):
    for folder in "abc":
        write(f"{folder}/same.yaml", RECIPE)
    with pytest.raises(RecipeError, match="Two recipes are called 'same'"):
        Project().catalog.one("same")


@pytest.mark.parametrize("name", ["-x", "--json", "old.yaml", "a[1]", "a::b"])
def test_the_command_that_repeats_a_run_finds_its_recipe(write, name):
    write("mine.yaml", f"{RECIPE}name: {json.dumps(name)}")
    project = Project()
    selector = shlex.split(plan_run(project.catalog.all()[0], project).reproduce)[2]
    assert not selector.startswith("-")
    assert project.catalog.one(selector).name == name


@pytest.mark.parametrize("name", ["converge.yml", "Converge.YAML"])
def test_the_site_file_is_read_under_either_suffix(write, name):
    Path(name).write_text("max_reruns: 3")
    assert Project().site.max_reruns == 3
    Path("converge.yaml").touch()
    with pytest.raises(ConfigError, match="both exist"):
        Project().site  # noqa: B018


@pytest.mark.parametrize(
    "name", ["converge.yaml.txt", ".converge.yaml", "converge.toml", "converge.json"]
)
def test_a_site_file_under_another_name_is_an_error(write, name):
    Path(name).write_text('{"max_reruns": 3}')
    with pytest.raises(ConfigError, match="Rename this file"):
        Project().site  # noqa: B018


def test_saved_output_is_no_site_file_and_a_broken_link_is_one(write):
    Path("converge.json").write_text('[{"recipe": "a"}]')
    Path("converge.log").write_text("launcher: x")
    assert Project().site.launcher == "local"
    Path("converge.yaml").symlink_to("gone")
    with pytest.raises(ConfigError, match="cannot be read"):
        Project().site  # noqa: B018


@pytest.mark.parametrize("name", ["nightyl", "Nightly", "daily"])
def test_a_budget_for_a_misspelt_suite_is_an_error(write, name):
    write("good.yaml", RECIPE)
    Path("converge.yaml").write_text(f"suites: {{{name}: {{gpu_hours: 1}}}}")
    with pytest.raises(ConfigError, match=f"suites.{name}, but no recipe.*nightly"):
        Project().suite_settings("nightly")
