"""Drawing a belief's course through time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from stream_bayes.evidence.buckets import DAY
from stream_bayes.metrics.history import Period
from stream_bayes.metrics.posterior import Posterior
from stream_bayes.models.distribution import Floats
from stream_bayes.pictures.canvas import canvas, styles


def draw_history(
    path: Path,
    histories: Mapping[str, Sequence[Period]],
    changes: Sequence[float],
    title: str,
    quantity: str,
    level: float,
) -> None:
    """One arm is drawn by period and cumulatively; several, cumulatively over each other."""
    histories = {name: periods for name, periods in histories.items() if periods}
    if not histories:
        raise ValueError("there is no evidence from that time, so nothing to draw")
    with canvas(path, title, f"Shaded: {level * 100:g}% interval") as axes:
        style, drawn = styles(), []
        for name, periods in histories.items():
            if len(histories) == 1:
                own = [period.posterior for period in periods]
                drawn.append(_band(axes, periods, own, "each period", *next(style)))
            totals = [period.cumulative for period in periods]
            label = name if len(histories) > 1 else "as it stood at each period's end"
            drawn.append(_band(axes, periods, totals, label, *next(style)))
        left, right = axes.get_xlim()
        for number, at in enumerate(at / DAY for at in changes if left <= at / DAY <= right):
            axes.axvline(at, color="#555555", linestyle=":", label=None if number else "change")
        _frame(axes, np.concatenate(drawn, axis=1))
        axes.xaxis_date("UTC")
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
        axes.set(xlabel="UTC", ylabel=quantity)


def _band(
    axes: Axes,
    periods: Sequence[Period],
    beliefs: Sequence[Posterior],
    label: str,
    colour: str,
    dashes: str,
) -> Floats:
    names = ("mean", "ci_low", "ci_high")
    values = np.array([[each.fields.get(name, np.nan) for each in beliefs] for name in names])
    edges = np.ravel([(period.start, period.end) for period in periods]) / DAY
    # The line breaks where there is no period.
    gaps = 2 * np.flatnonzero(edges[2::2] > edges[1:-1:2]) + 2
    days, steps = np.insert(edges, gaps, np.nan), np.insert(values.repeat(2, 1), gaps, np.nan, 1)
    axes.plot(days, steps[0], color=colour, linestyle=dashes, linewidth=1.6, label=label)
    axes.fill_between(days, steps[1], steps[2], color=colour, alpha=0.18, linewidth=0)
    return values


def _frame(axes: Axes, values: Floats) -> None:
    """A period with almost no data has a band that would flatten all the others."""
    usable = values[:, np.isfinite(values).all(axis=0)]
    if usable.size:
        widths = usable[2] - usable[1]
        usual = usable[:, widths <= 8 * np.quantile(widths, 0.75)]
        margin = (np.ptp(usual) or 1) / 20
        axes.set_ylim(usual.min() - margin, usual.max() + margin)
