import pytest
from transformers import GenerationMixin

from pytest_nash.backends.native.runtime import NativeRuntime
from tests import tiny


def texts(project):
    [file] = project.path.glob("report/examples/*")
    return file.read_text()


@pytest.mark.shallow
def test_the_native_runtime_scores_the_same_under_its_own_name_and_never_calls_generate(project, clock, monkeypatch):
    project.quality()
    wanted = texts(project)
    monkeypatch.delattr(GenerationMixin, "generate")
    run = project.run("--nash-runtime=native", "--nash-update")
    assert (run.verdicts, texts(project)) == (["new", "new"], wanted)
    assert run.results[1]["id"].endswith("speed[tiny-nash-0.6-native]")
    assert run.results[1]["baseline"]["content"]["signature"]["runtime"] == "native"


@pytest.mark.shallow
def test_timing_stays_on_transformers_unless_asked(project, clock, monkeypatch):
    timed, decode = [], NativeRuntime.decode
    monkeypatch.setattr(
        NativeRuntime, "decode", lambda *args, **kwargs: timed.append(kwargs) or decode(*args, **kwargs)
    )
    assert "runtime" not in project.speed().results[0]["baseline"]["content"]["signature"]
    assert timed
    assert not any(call.get("fixed_length") for call in timed)


@pytest.mark.parametrize("runtime", ["transformers", "native"])
@pytest.mark.shared_cache
@pytest.mark.shallow
def test_a_shortlist_keeps_the_text_and_its_gain_is_told_apart(project, clock, runtime):
    project.quality()
    wanted = texts(project)
    run = project.run("--nash-projection=shortlist", f"--nash-runtime={runtime}")
    assert (run.verdicts, texts(project), "pruning on" in run.text) == (["new", "new"], wanted, False)
    speed = run.results[1]
    assert speed["variant"].endswith("-shortlist")
    assert f"of the speedup, {speed['projection_gain']['value']:.2f}x" in run.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--nash-cuda-graphs=on"], "needs --nash-runtime=native"),
        (["--nash-cuda-graphs=on", "--nash-runtime=native"], "needs a GPU"),
        (["--nash-projection=shortlist", "--nash-dtype=bfloat16"], "--nash-dtype=float32"),
        (["--nash-runtime=nativ"], "native"),
    ],
)
def test_what_cannot_run_is_a_usage_error(project, options, message):
    run = project.run(*options)
    assert (run.code, message in run.text) == (4, True)


def test_a_t5_whose_decoder_is_deeper_than_its_encoder_runs_in_both_runtimes(empty_project, clock, tmp_path_factory):
    project, model = empty_project, tiny.model("flan-t5", num_layers=2, num_decoder_layers=5)
    project.add_toy(tiny.save(tmp_path_factory.mktemp("deep"), model))
    shape = ["--nash-decoder-layers=4", "--sparsity=0.2"]
    project.quality("--nash-runtime=native", *shape)
    wanted = texts(project)
    run = project.run(*shape)
    assert run.verdicts == ["new", "new"]
    assert run.results[0]["metrics"]["rougeL"]["dense"] == 1
    assert texts(project) == wanted
