"""A side: a recipe, its settings, and the prepared tree that it trains from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from check_metrics import ConvergeError
from harness.execution.trees import NotPrepared, Setup, Trees
from harness.recipe.identity import training_of
from harness.recipe.layers import shown
from harness.recipe.overrides import Override
from harness.recipe.project import Project
from harness.recipe.site import read_site
from harness.recipe.template import RecipeTemplate
from harness.recipe.tree import Environment, TreeCopy
from harness.runs.plan import plan_run
from harness.tools.compare.side_packages import PackageSource, SidePackages, with_packages


@dataclass(frozen=True)
class Side:
    """With `stop`, a first launch stops early under those overrides, and a second resumes it."""

    template: RecipeTemplate
    stop: tuple[Override, ...] = ()
    has_own_recipe: bool = True  # False if its commit lacks the recipe, and it took the caller's
    packages: SidePackages = field(default_factory=SidePackages)

    @property
    def tree(self) -> TreeCopy:
        assert self.template.tree is not None
        return self.template.tree

    def with_overrides(self, overrides: Sequence[Override]) -> "Side":
        own = self.template.overrides
        return replace(self, template=replace(self.template, overrides=(*own, *overrides)))

    def in_environment(self, environment: Environment) -> "Side":
        tree = replace(self.tree, environment=environment)
        return replace(self, template=replace(self.template, tree=tree))


def make_side(
    project: Project,
    trees: Trees,
    template: RecipeTemplate,
    commit: str | None = None,
    patch: str = "",
    setup: Setup | None = None,
    source: PackageSource | None = None,
) -> Side:
    """The side of a commit, or else of the working tree. Raises NotPrepared.

    `template` is the caller's recipe. A commit runs its own version of that, with the same
    overrides, since a change to a recipe is a change. With no `source` of packages, it has those
    that the user has installed.
    """
    tree = replace(trees.copy_of(commit, patch), inputs=tuple(template.outline.compare.inputs))
    tree = replace(tree, container=_own_container(project, tree) if commit else None)
    packages = SidePackages()
    if source:
        tree, packages = with_packages(tree, plan_run(template, project), source, bool(setup))
    if setup and not packages.fault:
        built = trees.set_up(tree, setup, plan_run(template, project))
        tree, packages = (
            built,
            packages if built.environment == tree.environment else SidePackages(),
        )
    own = _as_committed(project, template, tree) if commit else template
    chosen = replace(own or template, overrides=template.overrides, tree=tree)
    return Side(chosen, has_own_recipe=own is not None, packages=packages)


def paired(base: Side, head: Side) -> tuple[Side, Side]:
    """What the user has built or installed is shared only if it suits both sides."""
    trees = base.tree, head.tree
    shares = {
        "shares_builds": all(tree.shares_builds for tree in trees),
        "shares_environments": all(tree.shares_environments for tree in trees),
        "inputs": tuple(sorted({*head.tree.inputs, *head.template.outline.compare.inputs})),
    }
    first, second = (
        replace(side, template=replace(side.template, tree=replace(side.tree, **shares)))  # type: ignore[arg-type]
        for side in (base, head)
    )
    return first, second


def _own_container(project: Project, tree: TreeCopy) -> str | None:
    """The image that the commit's own settings name, if that is another than today's."""
    if (today := project.site.slurm.container) and project.root.is_relative_to(tree.source):
        with suppress(ConvergeError):
            own = read_site(tree.copy / project.root.relative_to(tree.source)).slurm.container
            return own if own != today else None
    return None


def _as_committed(
    project: Project, template: RecipeTemplate, tree: TreeCopy
) -> RecipeTemplate | None:
    path, root = template.path.resolve(), project.root
    if not (path.is_relative_to(tree.source) and root.is_relative_to(tree.source)):
        return template
    catalog = Project(tree.copy / root.relative_to(tree.source)).catalog
    there = tree.copy / path.relative_to(tree.source)
    try:
        in_its_file = catalog.read(there) if there.is_file() else []
        own = next((one for one in in_its_file if one.name == template.name), None)
    except ConvergeError as error:
        message = str(error).replace(f"{shown(tree.copy)}/", "")
        raise NotPrepared(f"Its recipe is invalid. {message}") from None
    if own:
        return own
    committed = [one for one in catalog.readable() if one.path.is_relative_to(tree.copy)]
    if moved := next((one for one in committed if one.name == template.name), None):
        return moved
    # It may have had another name, which is then no longer in use.
    in_use = {one.name for one in project.catalog.readable()}
    settings = training_of(template.as_filed().outline)
    return max(
        (
            one
            for one in committed
            if one.name not in in_use and one.outline.stack == settings["stack"]
        ),
        key=lambda one: sum(settings.get(k) == v for k, v in training_of(one.outline).items()),
        default=None,
    )
