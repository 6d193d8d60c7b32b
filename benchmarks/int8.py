"""How far int8 in CTranslate2 strays from float32 on this CPU: plain, balanced, and as `nash search` writes it.

python -m benchmarks.int8 DIR

On an AMD CPU without VNNI, CT2_USE_MKL=1 chooses slow kernels that do not overflow.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.common import arguments, examples_of, open_suite, table, token_rows
from pytest_nash.backends import folder
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.export import formats
from pytest_nash.pruning.balancing import balanced
from pytest_nash.pruning.calibration import calibrate
from pytest_nash.runner.generate import Task, predict
from pytest_nash.search.forms import BALANCED_ROWS


def compare(args, home):
    session, suite = open_suite(args, home, limit=BALANCED_ROWS + args.rows)
    dense, examples = session.models.dense, examples_of(session, suite)[BALANCED_ROWS:]
    plain = dense.checkpoint
    rows = calibrate(plain.model, token_rows(session, suite)[:BALANCED_ROWS], suite.decoding)
    ready = replace(plain, model=balanced(plain.model, rows))
    wanted = predict(dense, Task.of(dense, suite, examples), "float32")
    texts = [row.output.text for row in wanted]
    for name, loaded, bounded in (("plain", plain, False), ("balanced", ready, False), ("and bounded", ready, True)):
        formats.ctranslate2(loaded, home / name, "int8", {}, bounded)
        model = folder.load(replace(ModelSpec.parse(str(home / name), Execution()), role="alone"), session.environment)
        pairs = list(zip(predict(model, Task.of(model, suite, examples, texts), name), wanted, strict=True))
        same = sum(ours.output.text == theirs.output.text for ours, theirs in pairs)
        error = fmean(abs(ours.dense_text_loss - theirs.dense_text_loss) for ours, theirs in pairs)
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
