import pytest

SHORT = "training: {checks: 1, finetune: {steps: 4}, masks: {steps: 4, batch_size: 2}, final: {steps: 2}}\n"
PUBLISHED = """published:
  source: "a <b>paper</b>"
  results: [{model: theirs, score: 0.4134, speedup: 2.99}]
"""


@pytest.fixture
def short(project):
    project.suite(SHORT)
    return project


def test_paper_effort_scores_every_row_with_four_beams_beside_the_published_figures(project, clock):
    project.suite(SHORT + PUBLISHED)
    run = project.run("--nash-effort=paper", "--nash-encoder-sparsity=0.3", "--nash-decoder-layers=2")
    quality, speed = run.results
    assert quality["id"] == "suites/toy.yaml::quality[tiny-nash-encoder0.3-2layers]"
    assert run.verdicts == ["new", "new"]
    assert quality["sparsity"]["encoder"] == pytest.approx(0.3, abs=0.01)
    assert quality["sparsity"]["decoder_layers"] == [0, 3]
    assert quality["baseline"]["content"]["provenance"]["num_beams"] == 4
    assert speed["baseline"]["content"]["signature"]["batch_size"] == 32
    assert "the masks reached sparsity" in run.text
    run.outcome.stdout.fnmatch_lines(["this run*tiny-nash-encoder0.3-2layers*x", "published*theirs*0.413*2.99x"])
    for page in ("summary.md", "report.html"):
        text = (project.path / "report" / page).read_text()
        assert "2.99x" in text and "<b>" not in text
    assert "theirs" not in project.quality().text


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_the_papers_claim_can_be_gated(project):
    project.suite(SHORT + "gates: {paper: {min_retention: 0.95}}")
    assert project.quality("--nash-effort=paper").verdicts == ["fail"]
    assert project.quality().verdicts == ["new"]


@pytest.mark.parametrize("options", [[], ["--nash-runtime=native", "--nash-projection=shortlist"]])
def test_cofi_cuts_the_hidden_dimension(project, clock, options):
    project.suite("training: {checks: 1, masks: {steps: 20, batch_size: 2}, final: {steps: 0}}")
    run = project.run("--nash-method=cofi", "--sparsity=0.8", *options)
    assert run.verdicts == ["new", "new"]
    sparsity = run.results[0]["sparsity"]
    assert sparsity["achieved"] == pytest.approx(0.8, abs=0.005)
    assert sparsity["hidden"][0] < 32
    assert f"{sparsity['hidden'][0]} of 32 hidden dimensions" in run.text


@pytest.mark.parametrize("effort", ["quick", "paper"])
@pytest.mark.parametrize(("choice", "layers"), [("lowest", [0, 1]), ("highest", [2, 3])])
@pytest.mark.shared_cache
def test_the_layers_kept_can_be_chosen(short, effort, choice, layers):
    options = f"--nash-effort={effort}", "--nash-decoder-layers=2", "--sparsity=0.5", f"--nash-layer-choice={choice}"
    [result] = short.quality(*options).results
    assert result["sparsity"]["decoder_layers"] == layers
    assert result["variant"] == f"tiny-nash-0.5-2layers-{choice}"


@pytest.mark.parametrize("effort", ["quick", "paper"])
@pytest.mark.shared_cache
@pytest.mark.shallow
def test_several_suites_share_one_model_that_learned_from_all(short, effort):
    short.suite(SHORT, name="other", prompt='"bal {text}"')

    def models(*options):
        return {result["sparsity"]["model"] for result in short.quality(f"--nash-effort={effort}", *options).results}

    apart, together = models(), models("--nash-calibrate-on=toy,other")
    assert (len(apart), len(together), len(apart | together)) == (2, 1, 3)
    short.suite(SHORT + "calibrate_on: [toy, other]")
    short.suite(SHORT + "calibrate_on: [toy, other]", name="other", prompt='"bal {text}"')
    assert models() == together


@pytest.mark.shared_cache
@pytest.mark.shallow
def test_changed_training_is_compared_with_the_same_baseline_and_named(short):
    [first] = short.quality("--nash-effort=paper", "--nash-update").results
    short.suite(SHORT.replace("checks: 1", "checks: 1, seed: 3"))
    [second] = short.quality("--nash-effort=paper").results
    assert second["baseline"]["file"] == first["baseline"]["file"]
    assert second["sparsity"]["model"] != first["sparsity"]["model"]
    assert second["baseline"]["content"]["provenance"]["training"]["seed"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nash-encoder-sparsity=0.3", "Add --nash-decoder-layers"),
        ("--nash-encoder-sparsity=30 --nash-decoder-layers=2", "Did you mean 0.3?"),
        ("--nash-encoder-sparsity=0.3 --nash-decoder-layers=9", "this model has 4"),
        ("--nash-encoder-sparsity=0.3 --sparsity=0.6", "Leave one of them out"),
        ("--nash-encoder-sparsity=0.3 --nash-method=cofi", "Give --nash-method=nash"),
        ("--nash-method=cofi --nash-layer-choice=lowest", "chooses the decoder's depth"),
        ("--nash-calibrate-on=tyo", "--nash-calibrate-on: no suite 'tyo'"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, options, message):
    run = project.quality(*options.split())
    assert run.code in (2, 4)
    assert message in run.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("training: {masks: {epochs: 2, steps: 3}}", "toy.yaml:8: training.masks: give `epochs` or `steps`"),
        ("training: {final: {learnign_rate: 1e-4}}", "Did you mean 'learning_rate'?"),
        ("published: {source: x, results: [{model: a, score: 0.4, speed: 2}]}", "Did you mean 'speedup'?"),
    ],
)
def test_bad_keys_name_their_line(project, keys, message):
    project.suite(keys)
    assert message in project.quality().text
