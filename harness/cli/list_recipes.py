"""`converge list`."""

from harness.cli.options import AsJson, Overrides, Selectors, Suite, print_json


def list_recipes(
    selectors: Selectors = None,
    suite: Suite = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """List recipes, after checking that they are valid."""
    from check_metrics.table import make_console, plain, plain_table
    from harness.durations import format_duration
    from harness.recipe.layers import shown
    from harness.recipe.project import Project
    from harness.runs.plan import plan_run

    project = Project()
    templates = [
        t.overridden(overrides or []) for t in project.catalog.select(selectors or [], suite)
    ]
    project.require_known_suites()
    for template in templates:
        plan_run(template, project)
    if as_json:
        print_json(
            [
                template.outline.model_dump(mode="json")
                | {
                    "file": shown(template.path),
                    "checks": [entry.check for entry in template.outline.checks],
                    "advisory": template.outline.check_texts(advisory=True),
                }
                for template in templates
            ]
        )
        return
    table = plain_table("Recipe", "Stack", "Suites", "GPUs", "Steps", "Timeout")
    for recipe in (template.outline for template in templates):
        cells = [
            recipe.name,
            recipe.stack,
            ", ".join(recipe.suites),
            recipe.resources.nodes * recipe.resources.gpus,
            recipe.max_steps,
            recipe.timeout and format_duration(recipe.timeout),
        ]
        table.add_row(*(plain(str(cell or "-")) for cell in cells))
    make_console().print(table)
