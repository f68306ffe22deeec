"""A 64-bit key for each row of a batch, equal for equal rows, without a loop over them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


def row_keys(columns: Iterable[Any]) -> Keys:
    first, *others = map(_keys, columns)
    for other in others:
        first = _mixed(first) + other
    return first


def _keys(column: Any) -> Keys:
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        ends = np.cumsum(lengths)
        members = _keys(column.flatten())
        places = np.arange(len(members)) - np.repeat(ends - lengths, lengths)
        totals = np.cumsum(_mixed(members + places.astype(np.uint64)))
        totals = np.concatenate([np.zeros(1, np.uint64), totals])
        return _mixed(totals[ends] - totals[ends - lengths] + lengths.astype(np.uint64))
    if pa.types.is_string(column.type):
        coded = column.fill_null("").dictionary_encode()
        distinct = _mixed(coded.dictionary.to_numpy(zero_copy_only=False))
        return np.asarray(distinct[coded.indices.to_numpy()])
    return _mixed(column.to_numpy(zero_copy_only=False))


def _mixed(values: NDArray[Any]) -> Keys:
    return pd.util.hash_array(values, categorize=False)
