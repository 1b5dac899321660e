"""Sees several recipes' comparisons through side by side, and stores each result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from check_metrics import CheckResult, Verdict
from harness.execution.budget import Budget, limit_of
from harness.execution.events import Event, Launched, Notice
from harness.execution.reuse import KeptRuns
from harness.execution.session import Session
from harness.recipe.project import Project
from harness.recipe.template import RecipeTemplate
from harness.runs.comparison import CHECK, Comparison
from harness.runs.folder import save_record
from harness.runs.masking import secrets_of
from harness.runs.record import verdict_fields
from harness.runs.store import StoreError, open_store
from harness.secrets import mask_data
from harness.tools.compare.choice import choose_recipes
from harness.tools.compare.flow import Comparing
from harness.tools.compare.orders import Flow, Order, Ran
from harness.tools.compare.sides import Request, SideFinder


def compare_recipes(
    session: Session,
    selectors: Sequence[str],
    suite: str | None,
    request: Request,
    on_result: Callable[[Comparison], None] | None = None,
) -> list[Comparison]:
    """With no selector and no suite, the cheapest recipes that are known to run the change."""
    project = session.project
    finder = SideFinder(project, request)
    templates = project.catalog.select(selectors, suite)
    if not selectors and suite is None:
        templates = choose_recipes(templates, finder, session)
    if (limit := limit_of(suite, project)) is not None:
        session.budget = Budget(f"suites.{suite}.gpu_hours", limit)
    return compare_templates(session, templates, finder, on_result)


def compare_templates(
    session: Session,
    templates: Sequence[RecipeTemplate],
    finder: SideFinder,
    on_result: Callable[[Comparison], None] | None = None,
) -> list[Comparison]:
    request = finder.request
    place = f"{type(session.launcher).__name__} {request.setup and request.setup.command}"
    all_of_them = [
        Comparing(session.project, request, finder.sides_of(template), place, session.budget)
        for template in templates
    ]
    launches = Counter[str]()

    def count(event: Event) -> None:
        if isinstance(event, Launched):
            launches[event.plan.recipe.name] += 1
        session.listener(event)

    for comparing in see_through(replace(session, listener=count, trigger="compare"), all_of_them):
        comparing.result.runs = launches[comparing.result.recipe]
        _store(session, comparing)
        if on_result:
            on_result(comparing.result)
    return [comparing.result for comparing in all_of_them]


def see_through(session: Session, comparisons: Sequence[Comparing]) -> Iterator[Comparing]:
    """Launches what they ask for, side by side, and yields each once it has its result."""
    flows = {comparing: comparing.flow() for comparing in comparisons}
    wanted = {comparing: next(flow) for comparing, flow in flows.items()}
    while wanted:
        ran = iter(fulfil(session, [order for orders in wanted.values() for order in orders]))
        for comparing, orders in list(wanted.items()):
            if following := _send(flows[comparing], [next(ran) for _ in orders]):
                wanted[comparing] = following
            else:
                del wanted[comparing]
                yield comparing


def fulfil(session: Session, orders: Sequence[Order]) -> list[Ran]:
    """In the order given. A run that was kept is not made again."""
    kept, done = KeptRuns(session.project.home), dict[str, Ran]()
    for order in orders:
        if order.reuse and order.key and (found := kept.find(order.key)):
            done[order.plan.id] = Ran(order, *found, was_kept=True)
    due = {order.plan.id: order for order in orders if order.plan.id not in done}
    with closing(session.run([order.plan for order in due.values()])) as outcomes:
        for outcome in outcomes:
            order = due[outcome.record.id]
            ran = done[order.plan.id] = Ran(order, outcome.record, outcome.histories[0])
            if order.key and not ran.fault and not outcome.record.own_account().problems:
                kept.keep(order.key, outcome.record)
    return [done[order.plan.id] for order in orders]


def is_kept(order: Order, project: Project) -> bool:
    return bool(order.reuse and order.key and KeptRuns(project.home).find(order.key))


def _send(flow: Flow[None], runs: list[Ran]) -> list[Order]:
    try:
        return flow.send(runs)
    except StopIteration:
        return []


def _store(session: Session, comparing: Comparing) -> None:
    result, head = comparing.result, comparing.head
    assert head is not None
    secrets = secrets_of(head.plan.recipe)
    result = Comparison.model_validate(mask_data(result.model_dump(), secrets.mask))
    check = CheckResult(CHECK, result.status, message=result.finding or "")
    # A commit's run may serve as a base later, so it keeps what its controls showed.
    controls = (replace(one, advisory=True) for one in head.record.checks)
    verdict = Verdict((check, *controls), tuple(result.problems), tuple(result.notes))
    own = {"comparison": result, "reproduce": result.reproduce, "overrides": result.head.overrides}
    record = head.record.model_copy(update=verdict_fields(verdict) | own)
    comparing.result = result
    save_record(record)
    try:
        open_store(session.project).save(record, head.history)
    except StoreError as error:
        session.listener(Notice(f"{error}\nThe finding stands.", "warning"))
