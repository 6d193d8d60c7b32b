"""Counting verdicts, and printing them as Markdown."""


def verdict(checks):
    found = {check.verdict for check in checks}
    return next((name for name in ("fail", "inconclusive") if name in found), "pass")


def shares(counts):
    return [f"{counts[name] / counts.total():.1%}" for name in ("pass", "inconclusive", "fail")]


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
