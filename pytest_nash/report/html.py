"""`report.html`: one file, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from pytest_nash.core import units
from pytest_nash.core.results import roles, style
from pytest_nash.core.text import clipped, shown_size, visible
from pytest_nash.report import breakdown, charts, marks, table
from pytest_nash.report.groups import groups
from pytest_nash.report.run import Run


def template(name: str) -> Template:
    """Load one of this folder's templates, which escapes every value that it shows."""
    environment = Environment(
        loader=PackageLoader("pytest_nash.report", "."),
        autoescape=True,
        finalize=_safe_to_show,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(clipped=clipped, size=shown_size, score=units.score)
    environment.filters.update(marked_outputs=marks.outputs, explained_metrics=marks.explained_metrics)
    return environment.get_template(f"{name}.html.jinja")


def _safe_to_show(value: object) -> object:
    """Mask a string's secrets, and make its control characters visible.

    Every value of a page passes through here before it is escaped. `Markup`, a subclass of str, is left alone, as it
    is built from values that have already been through here.
    """
    return visible(value) if type(value) is str else value


def page(run: Run) -> str:
    """Return the content of `report.html`."""
    return template("report").render(
        run=run,
        header=table.header(run.results),
        changes=breakdown.changes(run.failed_results),
        fallen_groups=breakdown.fallen_groups(run.worst_first),
        roles=roles,
        style=style,
        groups=groups(run.worst_first),
        rows_of=table.rows_of,
        comparisons=breakdown.tables(run.results),
        charts=charts,
    )
