"""`nash cache`: list or clear the cache."""

from typing import Annotated

import typer

from pytest_nash.commands.console import CacheFolder, echo, exit_on_error
from pytest_nash.config.settings import default_cache
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import shown_size
from pytest_nash.store import eviction


def cache(
    kinds: Annotated[list[str] | None, typer.Argument(help="What to clear. Default: all but the history.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete what no run is working on.")] = False,
    root: CacheFolder = None,
) -> None:
    """Show what the cache holds, or clear it."""
    root = root or default_cache()
    with exit_on_error():
        for kind in kinds or []:
            if kind not in eviction.KINDS:
                raise NashError(f"The cache has no '{kind}'. {suggest(kind, eviction.KINDS)} --clear deletes.")
        if clear:
            all_but_history = eviction.KINDS.keys() - {"history"}
            freed_bytes = eviction.clear(root, kinds or all_but_history)
            echo(f"freed {shown_size(freed_bytes)}")
    echo(root)
    for kind, title in eviction.KINDS.items():
        sizes = [entry.size for entry in eviction.entries(root, [kind])]
        echo(f"  {kind:<9} {len(sizes):>5} {shown_size(sum(sizes)):>8}  {title}")
