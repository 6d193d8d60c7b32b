import pytest
import torch

from tests import tiny


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A saved tiny model of each family. Read only."""
    root = tmp_path_factory.mktemp("models")
    return {family: tiny.save(root / family, tiny.model(family)) for family in tiny.FAMILIES}


@pytest.fixture(params=tiny.FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def dense(folders, family):
    from pytest_nash.models import checkpoint

    return checkpoint.load(folders[family])
