"""What an item's servers have said of themselves, once they have been called."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_nash.core.errors import NashError
from pytest_nash.core.service import Service
from pytest_nash.gate.evidence import ItemIdentity
from pytest_nash.runner.item import Item


def with_served_names(item: Item, identity: ItemIdentity) -> ItemIdentity:
    """Add to the provenance what each server says that it runs. Raise if two names have reached one model."""
    services = _services(item)
    if len(services) == 2:
        check_are_two_models(*services.values())
    served = {key: service.served_name for key, service in services.items() if service.served_name}
    return replace(identity, provenance=identity.provenance | served)


def retried_calls(item: Item) -> int:
    """Count the calls that the item's servers were sent more than once, since the run began."""
    return sum(service.retried_calls for service in _services(item).values())


def notices(item: Item, retried_before: int) -> Iterator[str]:
    """Yield the servers' notices, and one for the calls that were retried since the count was `retried_before`."""
    for service in _services(item).values():
        yield from service.notices
    retried = retried_calls(item) - retried_before
    if retried:
        timing = ", and were not timed" if item.job.kind == "speed" else ""
        yield f"{retried:,} call(s) of the {item.job.kind} test failed at first and were sent again{timing}"


def _services(item: Item) -> dict[str, Service]:
    """Return the item's servers, by their keys in the provenance."""
    found = {"served": item.first.service()}
    if item.job.mode == "candidate":
        found["candidate_served"] = item.source.model().service()
    return {key: service for key, service in found.items() if service}


def check_are_two_models(reference: Service, candidate: Service) -> None:
    """Raise if one server, which has been called, has answered two names with the same model."""
    if reference.address != candidate.address or reference.asked_name == candidate.asked_name:
        return
    if reference.may_be_an_alias and candidate.may_be_an_alias:
        return
    if reference.served_name and reference.served_name == candidate.served_name:
        raise NashError(
            f"'{reference.asked_name}' and '{candidate.asked_name}' are the same model: the server at "
            f"{reference.address} answers both with {reference.served_name}. Serve each model, and give each its URL."
        )
