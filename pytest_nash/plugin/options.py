"""Hand the options of `config/options.py` to pytest, and read them back."""

from collections.abc import Collection

import pytest

from pytest_nash.config.options import OPTIONS, resolve
from pytest_nash.config.raw_options import RawOptions, flag
from pytest_nash.config.settings import Settings
from pytest_nash.core.hooks import Registry

STRICT_HELP = "fail a test that cannot rule out a regression, and use no fallback (default: when CI is set)"
INI_TYPE = str | int | float | bool  # TOML has types of its own


def add(parser: pytest.Parser) -> None:
    """Add the plugin's flags and ini keys."""
    group = parser.getgroup("nash", "model evaluations as regression tests")
    for key, (metavar, help_text) in OPTIONS.items():
        group.addoption(flag(key), dest=f"nash_{key}", metavar=metavar, help=help_text)
        parser.addini(f"nash_{key}", help_text, type=INI_TYPE, default="")
    group.addoption("--nash-strict", dest="nash_strict", action="store_const", const="true", help=STRICT_HELP)
    group.addoption("--no-nash-strict", dest="nash_strict", action="store_const", const="false", help="turn that off")
    parser.addini("nash_strict", STRICT_HELP, type=INI_TYPE, default="")
    # Two flags, since one with an optional value would swallow the path in `--nash-update suites/`.
    update_flags = {
        "--nash-update": ("failing", "store the results that are new, red, better or on edited data"),
        "--nash-update=all": ("all", "store every baseline"),
    }
    for name, (value, help_text) in update_flags.items():
        group.addoption(name, dest="nash_update", action="store_const", const=value, help=help_text)


def add_short_sparsity(parser: pytest.Parser) -> None:
    """Define `--sparsity`, unless the project or another plugin has already defined it."""
    for group in (*parser._groups, parser._anonymous):
        if any("--sparsity" in option.names() for option in group.options):
            return
    parser.getgroup("nash").addoption("--sparsity", dest="nash_sparsity", metavar="S", help="--nash-sparsity")


def mentions_short_sparsity(args: Collection[str]) -> bool:
    return _mentions(args, ["--sparsity"])


def names_model(config: pytest.Config) -> bool:
    """Return whether this run asks for a model.

    A model in the ini file, even in `addopts`, does not count, as it may be meant for other runs.
    """
    model_flags = [flag("model"), flag("candidate")]
    if _mentions(config.invocation_params.args, model_flags):
        return True
    has_model = bool(config.option.nash_model or config.option.nash_candidate)
    return has_model and not _mentions(config.getini("addopts"), model_flags)


def _mentions(args: Collection[str], flags: Collection[str]) -> bool:
    """Return whether one of the flags is among the arguments, alone or as `--flag=value`."""
    return any(str(arg).partition("=")[0] in flags for arg in args)


def checked(config: pytest.Config) -> Settings | None:
    """Return the settings, or None if none of the plugin's options is set. Raise SettingError if one is bad.

    A webhook or `--nash-update` alone counts as no option.
    """
    given = raw(config)
    keys = [key for key in (*OPTIONS, "strict") if key != "webhook"]
    if any(given.text(key) for key in keys):
        return settings(config)
    return None


def raw(config: pytest.Config) -> RawOptions:
    """Return the options as the command line and the ini file give them, unchecked."""
    arguments = {key: config.getoption(f"nash_{key}") for key in (*OPTIONS, "strict", "update")}
    ini = {key: config.getini(f"nash_{key}") for key in (*OPTIONS, "strict")}
    return RawOptions(arguments, config.invocation_params.dir, config.rootpath, ini, config.inipath)


def settings(config: pytest.Config) -> Settings:
    """Return the run's settings. Raise SettingError if an option is bad."""
    return resolve(raw(config), Registry(config.hook))
