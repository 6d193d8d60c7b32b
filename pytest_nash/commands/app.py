"""The `nash` program and the list of its commands."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pytest_nash.core import secrets


class _MaskingGroup(TyperGroup):
    """A group of commands whose errors show no secret."""

    def invoke(self, ctx: Any) -> Any:
        """Run a command, with secrets masked in any traceback or usage error."""
        with secrets.masking_errors():
            return super().invoke(ctx)


app = typer.Typer(cls=_MaskingGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main(
    context: typer.Context,
    plugins: Annotated[
        list[str] | None, typer.Option("-p", help="A module or file with hooks, besides conftest.py; repeatable.")
    ] = None,
) -> None:
    """Companion commands for the pytest-nash plugin."""
    context.obj = plugins or []


def _register(name: str, takes_pytest_arguments: bool = False) -> None:
    """Add the command `name`, which is the function of that name in the module of that name.

    `nash --help` imports every such module, so each must import heavy libraries only when its command runs.
    """
    module = import_module(f"pytest_nash.commands.{name}")
    context_settings = None
    if takes_pytest_arguments:
        context_settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(name, context_settings=context_settings)(getattr(module, name))


_register("init")
_register("fetch")
_register("accept")
_register("baselines")
_register("report")
_register("compare")
_register("merge")
_register("cache")
_register("doctor")
_register("prune", takes_pytest_arguments=True)
_register("finetune", takes_pytest_arguments=True)
_register("search", takes_pytest_arguments=True)
_register("tune", takes_pytest_arguments=True)
_register("export")
