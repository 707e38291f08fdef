"""Moving columns between Arrow, Polars and NumPy.

All go by way of Polars: PyArrow's own conversions import pandas, which takes a third of a second.
"""

from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray


def as_arrow(column: pl.Series | NDArray[Any]) -> pa.ChunkedArray:
    return pa.chunked_array(pl.Series(column))


def as_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    return as_series(column).to_numpy()


def as_series(column: pa.Array | pa.ChunkedArray, chosen: NDArray[Any] | None = None) -> pl.Series:
    # Choosing first is quicker, but Arrow cannot choose from every type.
    if chosen is not None and column.type in (pa.binary(), pa.large_binary()):
        column, chosen = column.take(as_arrow(chosen)), None
    series = pl.from_arrow(column, rechunk=False)
    assert isinstance(series, pl.Series)
    if chosen is not None:
        series = series.gather(chosen)
    return series.dt.total_seconds(fractional=True) if series.dtype == pl.Duration else series
