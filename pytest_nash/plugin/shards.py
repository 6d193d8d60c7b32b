"""List a split run's items, and keep those of this shard. This plugin is registered in a shard or an xdist worker."""

from collections.abc import Generator

import pytest

from pytest_nash.plugin import options
from pytest_nash.plugin.item_runner import JOB
from pytest_nash.plugin.recorder import PLANNED


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None, None, None]:
    yield  # let `-k` deselect items first
    settings = options.settings(config)
    config.stash[PLANNED] = [item.stash[JOB].item_id for item in items if JOB in item.stash]
    if settings.shard is None:
        return
    index, count = settings.shard
    groups = sorted({_group(item) for item in items})
    own_groups = set(groups[index - 1 :: count])
    config.hook.pytest_deselected(items=[item for item in items if _group(item) not in own_groups])
    items[:] = [item for item in items if _group(item) in own_groups]


def _group(item: pytest.Item) -> tuple[int, str]:
    """Return a key that the items of one model share, as do the project's other tests of one file.

    The models' keys sort first, so that the models are shared out evenly.
    """
    if JOB in item.stash:
        return 0, item.stash[JOB].group
    file = item.nodeid.partition("::")[0]
    return 1, file
