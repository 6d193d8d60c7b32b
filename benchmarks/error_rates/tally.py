"""Counting verdicts."""


def verdict(checks):
    found = {check.verdict for check in checks}
    return next((name for name in ("fail", "inconclusive") if name in found), "pass")


def shares(counts):
    return [f"{counts[name] / counts.total():.1%}" for name in ("pass", "inconclusive", "fail")]
