"""One parquet file of a store."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from matrix.errors import BadInput
from matrix.folders import atomic
from matrix.store import schema

# What reading a file raises if it is cut short, spoilt within, or someone else's.
DAMAGE = (pa.ArrowException, OSError, ValueError)


def write(path: Path, rows: Any, **packing: int) -> None:
    with atomic(path) as draft:
        pq.write_table(rows, draft, compression="zstd", write_page_checksum=True, **packing)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[str, Any]]:
    """Gives the file's table, and the file."""
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        layout = file.schema_arrow
        if int((layout.metadata or {}).get(schema.VERSION_KEY, 0)) > schema.VERSION:
            raise BadInput(
                f"{path} was written by a newer gradwatch. Upgrade gradwatch to read it."
            )
        table = next((name for name, each in schema.TABLES.items() if layout.equals(each)), None)
        if table is None:
            raise ValueError("its columns aren't those of a gradwatch store")
        yield table, file
