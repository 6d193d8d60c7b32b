"""The model card of an export: what the gates found, and how to get the outputs that they saw."""

from collections.abc import Sequence

from pytest_nash.core.decoding import Decoding
from pytest_nash.export import usage
from pytest_nash.export.gated_model import GatedModel
from pytest_nash.report import markdown
from pytest_nash.report.run import Run


def card(run: Run, gated: GatedModel, loading: usage.Loading, notes: Sequence[str]) -> str:
    form = loading.form
    origin = gated.described[0][1]["dense"] if gated.described else "its dense model"
    when = "".join(f" {word} {value}" for word, value in (("on", run.time), ("at commit", run.commit)) if value)
    lines = [
        *("---", f"library_name: {'pytest-nash' if form == 'nash' else form}", "tags: [pruned, pytest-nash]", "---"),
        f"\n# {markdown.escape(gated.results[0]['variant'])}\n",
        f"A compressed form of {markdown.escape(origin)}, whose licence applies. pytest-nash gated it{when}.\n",
        markdown.results_table(gated.results),
        "\nRetention is its score over the dense model's, with a 95% interval.\n",
        *(f"- {markdown.escape(note)}" for note in notes),
    ]
    for result, model in gated.described:
        if model.get("multi_call"):
            name = markdown.escape(f"{result['suite']}, under the strategy {result.get('strategy')},")
            lines.append(f"\n{name} calls the model many times, so no single call gives its answers.")
            continue
        strategy = f", under the strategy {result['strategy']}" if result.get("strategy") else ""
        decoding = Decoding.from_json(model["generation"])
        lines += usage.section(result["suite"] + strategy, loading, model["prompt"], decoding, model.get("choices", ()))
    return "\n".join(lines) + "\n"
