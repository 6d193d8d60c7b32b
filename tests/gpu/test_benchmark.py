"""The GPU benchmark gets few chances on a real one, so it must not fail there on a slip."""

from benchmarks import common
from benchmarks import gpu as benchmark
from pytest_nash.pruning import latency_probe

SMALL = ["--layers=4", "--tokens=6", "--steps=2", "--rounds=2", "--rows=4", "--batches=2x1", "--efforts=quick"]


def test_it_runs_on_the_simulation_and_keeps_to_its_time(gpu, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "T5_BASE", {})
    monkeypatch.setattr(common, "SETTLE_S", 0)
    monkeypatch.setattr(latency_probe, "ROUNDS", 1)
    benchmark.main(SMALL)
    printed = capsys.readouterr().out
    assert printed.count("| 2 of 2 |") == 9 and "at quick effort took" in printed
    benchmark.main([*SMALL, "--minutes=0"])
    assert capsys.readouterr().out.count("not run, for want of time") == 4  # three shapes, and pruning
