"""Rows that an earlier release wrote, as today's would have written them."""

from typing import Any

import pyarrow.compute as pc

from matrix.store.run import AMD

NEEDED = ("device", "cpu")  # to migrate `hardware`


def with_maker(batch: Any) -> Any:
    """Format 1 also holds rows whose kind of hardware leaves out that the CPU is AMD's."""
    kinds = batch["hardware"]
    on_amd = pc.and_(pc.equal(batch["device"], "cpu"), pc.starts_with(batch["cpu"], AMD))
    lacks = pc.and_not(on_amd, pc.ends_with(kinds, AMD)).fill_null(False)
    if not lacks.true_count:
        return batch
    named = pc.if_else(lacks, pc.binary_join_element_wise(kinds, AMD, " "), kinds)
    return batch.set_column(batch.schema.get_field_index("hardware"), "hardware", named)
