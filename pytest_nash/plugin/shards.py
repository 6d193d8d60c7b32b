"""Listing a split run's items, and keeping those of this shard. Registered for a shard, and in a worker."""

from collections.abc import Generator

import pytest

from pytest_nash.plugin import options
from pytest_nash.plugin.item_runner import JOB
from pytest_nash.plugin.recorder import PLANNED


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None, None, None]:
    yield  # for `-k`
    settings = options.settings(config)
    config.stash[PLANNED] = [item.stash[JOB].item_id for item in items if JOB in item.stash]
    if settings.shard is None:
        return

    def group(item: pytest.Item) -> tuple[bool, str]:
        """Models first, so that they are shared out evenly. The project's other tests go by file."""
        if JOB in item.stash:
            return False, item.stash[JOB].group
        return True, item.nodeid.partition("::")[0]

    index, count = settings.shard
    in_shard = set(sorted(set(map(group, items)))[index - 1 :: count])
    config.hook.pytest_deselected(items=[item for item in items if group(item) not in in_shard])
    items[:] = [item for item in items if group(item) in in_shard]
