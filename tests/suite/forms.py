"""One table, written in every form that is read. Each writer takes a folder and rows, and returns what to name."""

import bz2
import gzip
import json
import lzma
import zipfile
from functools import partial

import datasets
import pandas
import pyarrow
import pyarrow.feather
import pyarrow.parquet


def by_pandas(name, method, folder, rows, **options):
    getattr(pandas.DataFrame(rows), method)(folder / name, **options)
    return name


def by_datasets(name, method, folder, rows):
    getattr(datasets.Dataset.from_list(rows), method)(folder / name)
    return name


def lines(rows):
    """As Spark writes them: with no key for a missing value."""
    return "".join(json.dumps({k: v for k, v in row.items() if v is not None}) + "\n" for row in rows).encode()


def compressed(name, compress, folder, rows):
    (folder / name).write_bytes(compress(lines(rows)))
    return name


def zipped(folder, rows):
    with zipfile.ZipFile(folder / "rows.zip", "w") as archive:
        archive.writestr("export/rows.jsonl", lines(rows))
    return "rows.zip"


def sharded(pattern, folder, rows):
    whole = pyarrow.Table.from_pylist(rows)
    for number, part in enumerate((whole.slice(0, 3), whole.slice(3))):
        (file := folder / "set" / pattern.format(number)).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(part, file)
        (file.parent / "_SUCCESS").touch()
    return "set"


def narrow_floats(folder, rows):
    whole = pyarrow.Table.from_pylist(rows)
    fields = [
        field.with_type(pyarrow.float32()) if field.type == pyarrow.float64() else field for field in whole.schema
    ]
    pyarrow.parquet.write_table(whole.cast(pyarrow.schema(fields)), folder / "rows.parquet")
    return "rows.parquet"


def saved_splits(folder, rows):
    splits = {"train": rows[:2], "test": rows}
    datasets.DatasetDict({name: datasets.Dataset.from_list(some) for name, some in splits.items()}).save_to_disk(
        folder / "set"
    )
    return "set"


def parallel_text(folder, rows):
    for suffix, column in (("source", "text"), ("target", "target")):
        (folder / f"val.{suffix}").write_text("".join(f"{row[column]}\n" for row in rows), encoding="utf-8")
    return "val.source"


FORMS = {
    "pandas csv": partial(by_pandas, "rows.csv", "to_csv"),
    "pandas tsv": partial(by_pandas, "rows.tsv", "to_csv", sep="\t", index=False),
    "Excel's Unicode text": partial(by_pandas, "rows.txt", "to_csv", sep="\t", index=False, encoding="utf-16"),
    "csv.gz": partial(by_pandas, "rows.csv.gz", "to_csv", index=False),
    "csv.zip": partial(by_pandas, "rows.csv.zip", "to_csv", index=False),
    "xlsx": partial(by_pandas, "rows.xlsx", "to_excel", index=False, startrow=2),
    "feather": partial(by_pandas, "rows.feather", "to_feather"),
    "parquet": partial(by_pandas, "rows.parquet", "to_parquet"),
    **{
        f"json {orient}": partial(by_pandas, "rows.json", "to_json", orient=orient)
        for orient in ("split", "records", "columns")
    },
    "datasets csv": partial(by_datasets, "rows.csv", "to_csv"),
    "datasets json": partial(by_datasets, "rows.ndjson", "to_json"),
    "saved": partial(by_datasets, "set", "save_to_disk"),
    "saved splits": saved_splits,
    "jsonl.gz": partial(compressed, "rows.jsonl.gz", gzip.compress),
    "jsonl.bz2": partial(compressed, "rows.jsonl.bz2", bz2.compress),
    "jsonl.xz": partial(compressed, "rows.jsonl.xz", lzma.compress),
    "jsonl.zst": partial(compressed, "rows.jsonl.zst", partial(pyarrow.compress, codec="zstd", asbytes=True)),
    "zip": zipped,
    "the Hub's shards": partial(sharded, "data/validation-0000{}-of-00002.parquet"),
    "Spark's shards": partial(sharded, "part-0000{}-7f3a-c000.snappy.parquet"),
    "dotted shards": partial(sharded, "validation.0{}.parquet"),
    "float32": narrow_floats,
}
