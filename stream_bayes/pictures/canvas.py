"""What all pictures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which most colour-blind readers can tell apart. Dashes differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")


def styles() -> Iterator[tuple[str, str]]:
    return zip(cycle(COLOURS), cycle(_DASHES))


@contextmanager
def canvas(path: Path, title: str, key: str) -> Iterator[Axes]:
    """It is saved as the block ends, with a legend of the lines that have labels."""
    # A campaign's name may hold dollar signs.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none"}), np.errstate(all="ignore"):
        figure = Figure(figsize=(8, 4.8), dpi=150, layout="constrained")
        axes = figure.subplots()
        yield axes
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
        figure.legend(handles=lines, loc="outside lower center", ncols=2, frameon=False, title=key)
        figure.savefig(path)
