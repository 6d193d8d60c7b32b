"""The forms that `--try` names, on any backend."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from pytest_nash.backends.external.client import LOOPBACK
from pytest_nash.backends.external.openai import DEFAULT_KEY_ENV
from pytest_nash.backends.llama_cpp import files
from pytest_nash.config.raw_options import parse_server
from pytest_nash.core.errors import SettingError
from pytest_nash.core.model import CHECKPOINT, GGUF, RECORDED, SERVER, Model, ModelSpec
from pytest_nash.loading import adapters, folders, hub
from pytest_nash.runner import services
from pytest_nash.runner.session import Session
from pytest_nash.search import plan
from pytest_nash.search.held_out import HeldOut
from pytest_nash.search.makers.maker import Delivery, Maker, weights_size
from pytest_nash.search.record import GIVEN, Form, Goal, Search, Trial
from pytest_nash.store.network import Network


class GivenForms(Maker):
    def __init__(self, session: Session, specs: Sequence[ModelSpec], held_out: HeldOut, minimize: Goal) -> None:
        """Ask each model one row, so that a misspelt one ends the search before it has cost any time."""
        self._session = session
        self._specs = {Form(GIVEN, session.settings.shown_model(spec)): spec for spec in specs}
        if any(spec.backend == RECORDED for spec in session.settings.specs):
            raise SettingError("A search runs its models on training rows, which saved outputs cannot do. Gate them.")
        _refuse_shared_key(specs)
        for form, spec in self._specs.items():
            if minimize == "size" and size_of(spec) is None:
                raise SettingError(f"--minimize=size needs files, and the size of {form} is unknown. Leave one out.")
        reference = session.models.first
        held_out.ask_one_row(reference)
        self._fingerprints = []
        for spec in self._specs.values():
            with closing(session.models.load(spec)) as model:
                held_out.ask_one_row(model)
                self._fingerprints.append(model.info.fingerprint)
                first_service, service = reference.service(), model.service()
                if first_service and service:
                    services.check_are_two_models(first_service, service)

    @property
    def key(self) -> object:
        return [[str(form) for form in self._specs], self._fingerprints]

    def work(self, search: Search) -> tuple[str, float | None]:
        return f"{len(self._specs)} forms", None

    def next_form(self, search: Search) -> Form | None:
        return plan.next_form(search.trials, list(self._specs), tunings=())

    def load(self, trial: Trial) -> Model:
        return self._session.models.load(self._specs[trial.form])

    def size(self, trial: Trial) -> int | None:
        return size_of(self._specs[trial.form])

    def deliver(self, trial: Trial, folder: Path) -> Delivery:
        return Delivery(self.load(trial), [f"--nash-candidate={self._specs[trial.form]}"])


def _refuse_shared_key(specs: Sequence[ModelSpec]) -> None:
    """Raise if one key would go to several hosts, as the forms have only one option for it."""
    servers = [spec for spec in specs if spec.backend == SERVER]
    hosts = sorted({str(urlsplit(parse_server(spec.location)[1]).hostname) for spec in servers}.difference(LOOPBACK))
    variable = (servers[0].key_env or DEFAULT_KEY_ENV) if servers else ""
    if len(hosts) > 1 and os.environ.get(variable):
        raise SettingError(
            f"{variable} would be sent to both {hosts[0]} and {hosts[1]}. Unset it, or give each host its own search."
        )


def size_of(spec: ModelSpec) -> int | None:
    """Return the bytes of a model's weights, or None if another process has them. An adapter's base model counts."""
    if spec.backend == GGUF:
        return files.named_by(spec).size
    if spec.backend != CHECKPOINT:
        return None
    folder = hub.locate(spec.location, Network())
    is_adapter = folders.kind(folder) == "adapter"
    return weights_size(folder) + (weights_size(adapters.base_folder(folder, spec.base)) if is_adapter else 0)
