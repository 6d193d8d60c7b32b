"""List a split run's items, and keep those of this shard. This plugin is registered in a shard or an xdist worker."""

from collections.abc import Generator

import pytest

from pytest_nash.plugin import options
from pytest_nash.plugin.item_runner import JOB
from pytest_nash.plugin.recorder import PLANNED


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None, None, None]:
    """Record the ids of the whole run's items, then deselect the items of other shards."""
    yield  # let `-k` deselect items first
    settings = options.settings(config)
    config.stash[PLANNED] = [item.stash[JOB].item_id for item in items if JOB in item.stash]
    if settings.shard is None:
        return
    index, count = settings.shard
    groups = sorted({_group_key(item) for item in items})
    own_groups = set(groups[index - 1 :: count])  # the shards, numbered from 1, take the groups in turn
    config.hook.pytest_deselected(items=[item for item in items if _group_key(item) not in own_groups])
    items[:] = [item for item in items if _group_key(item) in own_groups]


def _group_key(item: pytest.Item) -> tuple[int, str]:
    """Return the key of the group of tests that must stay in one shard with this item.

    Gates are grouped by model, and the project's other tests by file. The models' keys sort first,
    so that the models are shared out evenly.
    """
    if JOB in item.stash:
        return 0, item.stash[JOB].group
    file = item.nodeid.partition("::")[0]
    return 1, file
