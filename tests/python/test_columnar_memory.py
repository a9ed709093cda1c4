"""The pipeline of Parquet and ORC when its memory is short, and when the table grows."""

import numpy as np
import pyarrow as pa
import pyarrow.orc as orc
import pyarrow.parquet as pq
import pytest

import headrace
from tables import to_arrow


def random_blobs(rng, count, size):
    data = pa.py_buffer(rng.integers(0, 16, count * size, dtype="u1"))
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(size), count, [None, data])


def test_a_large_column_serves_as_scratch_until_it_is_filled(tmp_path, device):
    table = pa.table({"blob": random_blobs(np.random.default_rng(1), 18_000, 1000)})
    pq.write_table(table, tmp_path / "a", row_group_size=500, compression="none")
    with headrace.override(decode_memory=1 << 20):
        assert to_arrow(headrace.read_parquet(tmp_path / "a", device)).equals(table)


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_columns_grow_past_every_estimate(tmp_path, device, kind):
    rng = np.random.default_rng(2)
    sizes = [0] * 600 + [3] * 600 + [200] * 300
    table = pa.table(
        {
            "text": [str(rng.integers(3)) * size for size in sizes],
            "items": [[at] * (size // 4) for at, size in enumerate(sizes)],
            "late_null": [None if at > 1400 and at % 3 else at % 2 == 0 for at in range(1500)],
        }
    )
    for at in range(0, len(table), 100):
        write = pq.write_table if kind == "parquet" else orc.write_table
        write(table.slice(at, 100), str(tmp_path / f"{at:04}.{kind}"))
    with headrace.override(decode_memory=1 << 20):
        found = getattr(headrace, f"read_{kind}")(tmp_path, device)
    assert to_arrow(found).to_pydict() == table.to_pydict()
