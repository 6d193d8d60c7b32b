"""How far int8 in CTranslate2 strays from float32 on this CPU: with that library's own rounding, and with ours.

python -m benchmarks.int8 DIR

On an AMD CPU without VNNI, CT2_USE_MKL=1 chooses slow kernels that do not overflow.
"""

import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.common import arguments, examples_of, open_suite, table
from pytest_nash.backends import folder
from pytest_nash.backends.ctranslate2 import stock_conversion
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.core.model import CHECKPOINT, Execution, ModelSpec
from pytest_nash.export import formats
from pytest_nash.inference.generate import Task, predict
from pytest_nash.loading import hub
from pytest_nash.store.network import Network

WRITTEN_IN = {"CTranslate2's own": "float32", "Balanced and bounded": "int8"}  # the library rounds float32 as it loads


def compare(args, home):
    session, suite = open_suite(args, home, role="reference")
    dense, examples = session.models.first, examples_of(session, suite)
    wanted = predict(dense, Task.of(dense, suite, examples), "float32")
    texts = [row.output.text for row in wanted]
    for name, dtype in WRITTEN_IN.items():
        if isinstance(dense, StockModel):
            stock_conversion.convert(dense, hub.locate(args.model, Network()), dtype, home / dtype)
        else:
            formats.ctranslate2(dense.checkpoint, home / dtype, dtype, {})
        spec = ModelSpec(CHECKPOINT, str(home / dtype), Execution("int8"), "alone", frozenset({"dtype"}))
        model = folder.load(spec, session.environment)
        pairs = list(zip(predict(model, Task.of(model, suite, examples, texts), name), wanted, strict=True))
        same = sum(ours.output.text == theirs.output.text for ours, theirs in pairs)
        error = fmean(abs(ours.reference_text_loss - theirs.reference_text_loss) for ours, theirs in pairs)
        yield name, f"{same} of {len(pairs)}", f"{error:.3f}"


def main():
    args = arguments(__doc__, "google/flan-t5-small", rows=200).parse_args()
    with tempfile.TemporaryDirectory() as home:
        table(
            ["int8", "Rows with float32's text", "Error of a row's loss, in nats a word"],
            list(compare(args, Path(home))),
        )


if __name__ == "__main__":
    main()
