"""A suite's gated metrics after its first. In a search, the estimated retention of each must reach `--keep`."""

from pytest_nash.gate import quality_floor
from pytest_nash.gate.measurement import Measurement
from pytest_nash.search.record import OtherMetric
from pytest_nash.suite.schema.suite import Suite


def retentions(suite: Suite, measurement: Measurement, notices: list[str]) -> list[OtherMetric]:
    """Return the retention of each gated metric after the suite's first.

    A metric on which the reference model scores almost 0 is left out, and a notice is appended to `notices`.
    """
    found = []
    for entry, metric in zip(suite.spec.metrics[1:], measurement.metrics[1:], strict=True):
        if not entry.gate:
            continue
        run = measurement.on(metric)
        weakness = quality_floor.weak_reference(run, majority=None)
        retention = quality_floor.retention(run)
        if weakness or retention is None:
            notices.append(f"{suite.name}: {weakness}, and --keep does not hold that metric")
        else:
            found.append(OtherMetric(suite.name, run.title, retention))
    return found
