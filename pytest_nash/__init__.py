"""Model evaluations as regression tests. This module loads in every pytest run, so it stays light."""

from pytest_nash.api import load

__all__ = ["load"]
