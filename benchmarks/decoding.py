"""The native runtime beside `generate` and CTranslate2, in float32, on one dense model and the same sorted batches.

python -m benchmarks.decoding DIR    (needs `pip install ctranslate2`)
"""

import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

import ctranslate2
import torch

from benchmarks.common import arguments, in_turn, open_suite, ratio, table, token_rows
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.models.shortlist import with_shortlist


def translator(dense, decoding, folder):
    ctranslate2.converters.TransformersConverter(dense.model.name_or_path).convert(str(folder))
    engine = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=torch.get_num_threads())
    settings = {"beam_size": decoding.num_beams, "max_decoding_length": decoding.max_new_tokens}

    def translate(rows):
        sources = [dense.tokenizer.convert_ids_to_tokens(row.tolist()) for row in rows]
        found = engine.translate_batch(sources, return_end_token=True, min_decoding_length=0, **settings)
        return [dense.tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in found]

    return translate


def main():
    parser = arguments(__doc__, "t5-base", rows=64)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--beams", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder))
        dense, decoding = session.models.first.checkpoint, replace(suite.decoding, num_beams=args.beams)
        rows = sorted(token_rows(session, suite), key=len)
        native, short = NativeRuntime(dense.model), NativeRuntime(with_shortlist(dense.model))
        contenders = {
            "`generate`": lambda batch: TransformersRuntime(dense.model).decode(batch, decoding),
            "CTranslate2": translator(dense, decoding, Path(folder, "converted")),
            "`native`": lambda batch: native.decode(native.encode(batch), decoding),
            "`native`, shortlist": lambda batch: short.decode(short.encode(batch), decoding),
        }
    in_turn(contenders, [rows[:1]])
    lines = []
    for size in args.batches:
        seconds, results = in_turn(contenders, [rows[start : start + size] for start in range(0, len(rows), size)])
        texts = {name: list(chain(*batches)) for name, batches in results.items()}
        for name, own in seconds.items():
            same = sum(a == b for a, b in zip(texts[name], texts["`generate`"], strict=True))
            ratios = [ratio(seconds[other], own) if other != name else "" for other in ("`generate`", "CTranslate2")]
            lines.append([size, name, f"{len(rows) / sum(own):.2f}", *ratios, f"{same} of {len(rows)}"])
    table(["Batch", "Runtime", "Rows/s", "Against `generate`", "Against CTranslate2", "Same tokens"], lines)


if __name__ == "__main__":
    main()
