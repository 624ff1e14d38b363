"""Loads a dataset from a file, maps it, and reads it as arrays, as a training job does."""

from pathlib import Path

from datasets import Dataset

Path("rows.jsonl").write_text('{"tokens": [1, 2]}\n{"tokens": [3, 4]}\n')
rows = Dataset.from_json("rows.jsonl", cache_dir="cache")
rows = rows.map(lambda row: {"total": sum(row["tokens"])}).with_format("numpy")
totals = rows[:]["total"].tolist()
if totals != [3, 7]:
    raise RuntimeError(f"the rows add up to {totals}, and not to [3, 7]")
