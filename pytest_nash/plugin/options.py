"""Handing the options of `config/options.py` to pytest, and reading them back."""

from collections.abc import Collection

import pytest

from pytest_nash.config.options import OPTIONS, resolve
from pytest_nash.config.raw_options import RawOptions, flag
from pytest_nash.config.settings import Settings
from pytest_nash.core.hooks import Registry

STRICT_HELP = (
    "fail on a missing baseline, data set or metric, on a likely regression, and if quality or speed is left "
    "undecided (default: when CI is set)"
)
INI_TYPE = str | int | float | bool  # TOML has types of its own


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("nash", "model evaluations as regression tests")
    for key, (metavar, text) in OPTIONS.items():
        group.addoption(flag(key), dest=f"nash_{key}", metavar=metavar, help=text)
        parser.addini(f"nash_{key}", text, type=INI_TYPE, default="")
    group.addoption("--nash-strict", dest="nash_strict", action="store_const", const="true", help=STRICT_HELP)
    group.addoption("--no-nash-strict", dest="nash_strict", action="store_const", const="false", help="turn that off")
    parser.addini("nash_strict", STRICT_HELP, type=INI_TYPE, default="")
    # Two flags, since one with an optional value would swallow the path in `--nash-update suites/`.
    update = {
        "--nash-update": ("failing", "store the new and the failing baselines"),
        "--nash-update=all": ("all", "store every baseline"),
    }
    for name, (value, text) in update.items():
        group.addoption(name, dest="nash_update", action="store_const", const=value, help=text)


def add_short_sparsity(parser: pytest.Parser) -> None:
    """Define `--sparsity`, unless the project or another plugin has."""
    groups = [*parser._groups, parser._anonymous]
    if not any("--sparsity" in option.names() for group in groups for option in group.options):
        parser.getgroup("nash").addoption("--sparsity", dest="nash_sparsity", metavar="S", help="--nash-sparsity")


def mentions_short_sparsity(args: Collection[str]) -> bool:
    return any(str(arg).partition("=")[0] == "--sparsity" for arg in args)


def names_model(config: pytest.Config) -> bool:
    """Whether this very run asks for a model. One in the ini file, even in `addopts`, may be there for other runs."""

    def mentioned(args: Collection[str]) -> bool:
        return any(str(arg).partition("=")[0] in (flag("model"), flag("candidate")) for arg in args)

    given_at_all = bool(config.option.nash_model or config.option.nash_candidate)
    return mentioned(config.invocation_params.args) or (given_at_all and not mentioned(config.getini("addopts")))


def checked(config: pytest.Config) -> Settings | None:
    """Refuse bad options at once. A run that has none of ours is left alone."""
    asked = raw(config)
    return settings(config) if any(asked.text(key) for key in (*OPTIONS, "strict") if key != "webhook") else None


def raw(config: pytest.Config) -> RawOptions:
    arguments = {key: config.getoption(f"nash_{key}") for key in (*OPTIONS, "strict", "update")}
    ini = {key: config.getini(f"nash_{key}") for key in (*OPTIONS, "strict")}
    return RawOptions(arguments, config.invocation_params.dir, config.rootpath, ini, config.inipath)


def settings(config: pytest.Config) -> Settings:
    return resolve(raw(config), Registry(config.hook))
