"""The plugins that `nash -p` names."""

import importlib
import sys
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.core.extensions import HOOKS


class _Hooks:
    """Of a file or a module, without the rest of it, which pytest may load too."""

    def __init__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)


def plugin(name: str) -> object:
    folder, module = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    try:
        content = vars(importlib.import_module(module))
    except Exception as error:
        raise NashError(f"-p {name} cannot be imported ({error!r}). Give a Python file, or a module's name.") from None
    if not (hooks := {hook: content[hook] for hook in HOOKS.values() if hook in content}):
        raise NashError(f"-p {name} has none of the hooks {', '.join(HOOKS.values())}. Check their names.")
    return _Hooks(hooks)
