"""The model card of an export: what the gates found, and how to get the outputs that they saw."""

from collections.abc import Sequence

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.results import ModelJson, ResultRow
from pytest_nash.export import usage
from pytest_nash.export.gated_model import GatedModel
from pytest_nash.report import markdown
from pytest_nash.report.run import Run

LEARNED_FROM_REFERENCES = "It learned from the references of training rows."


def card(run: Run, gated: GatedModel, loading: usage.Loading, notes: Sequence[str]) -> str:
    """Return the text of an export's README.md."""
    library = "pytest-nash" if loading.form == "nash" else loading.form
    origin = "its dense model"
    if gated.descriptions:
        _, model = gated.descriptions[0]
        origin = model["dense"]
    when = ""
    if run.time:
        when += f" on {run.time}"
    if run.commit:
        when += f" at commit {run.commit}"

    lines = [
        "---",
        f"library_name: {library}",
        "tags: [pruned, pytest-nash]",
        "---",
        f"\n# {markdown.escape(gated.results[0]['variant'])}\n",
        f"A compressed form of {markdown.escape(origin)}, whose licence applies. pytest-nash gated it{when}.\n",
        markdown.results_table(gated.results),
        "\nRetention is its score over the dense model's, with a 95% interval.\n",
    ]
    if any(result["sparsity"] and result["sparsity"].get("references") for result in gated.results):
        lines.append(f"- {LEARNED_FROM_REFERENCES}")
    for note in notes:
        lines.append(f"- {markdown.escape(note)}")
    for result, model in gated.descriptions:
        lines += _usage_lines(result, model, loading)
    return "\n".join(lines) + "\n"


def _usage_lines(result: ResultRow, model: ModelJson, loading: usage.Loading) -> list[str]:
    """Return the lines that show how to get one suite's outputs, or that say why no single call gives them."""
    strategy = result["strategy"]
    if model.get("multi_call"):
        name = markdown.escape(f"{result['suite']}, under the strategy {strategy},")
        return [f"\n{name} calls the model many times, so no single call gives its answers."]
    title = result["suite"]
    if strategy:
        title += f", under the strategy {strategy}"
    decoding = Decoding.from_json(model["generation"])
    return usage.section(title, loading, model["prompt"], decoding, model.get("choices", ()))
