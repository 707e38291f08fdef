"""Drawing beliefs as densities."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from stream_bayes.models import Belief
from stream_bayes.models.viewing import bulk_of, view_of
from stream_bayes.pictures.canvas import COLOURS, canvas, styles

_POINTS = 400


class Curve(NamedTuple):
    label: str
    belief: Belief
    interval: tuple[float, float] | None


def draw(path: Path, curves: Sequence[Curve], title: str, quantity: str, level: float) -> None:
    """One curve is drawn with its prior and likelihood; several, over each other."""
    curves = [curve for curve in curves if curve.interval]
    if not curves:
        raise ValueError("there is too little data for a posterior, so nothing to draw")
    if not all(
        np.ptp(bulk_of(curve.belief)) > 1e-200 and np.ptp(curve.interval or 0) for curve in curves
    ):
        raise ValueError("the posterior is too narrow to draw")
    alone = len(curves) == 1
    key = f"Shaded: {level * 100:g}% interval" + "    ● mean    ▲ MAP" * (not alone)
    with canvas(path, title, key) as axes:
        view = view_of([curve.belief for curve in curves])
        styled = zip(curves, styles(), strict=False)
        tops = [_posterior(axes, view, curve, *style, alone=alone) for curve, style in styled]
        if alone:
            tops += _ingredients(axes, view, curves[0].belief, tops[0])
        axes.set(xlim=view, ylim=(0, 1.08 * max(tops)), xlabel=quantity, ylabel="density")
        axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-6, 12))
        axes.locator_params(axis="x", nbins=6)


def _posterior(
    axes: Axes, view: tuple[float, float], curve: Curve, colour: str, dashes: str, *, alone: bool
) -> float:
    """Returns the height that it needs."""
    belief, (low, high) = curve.belief, curve.interval or view
    own = np.linspace(*bulk_of(belief), _POINTS)
    x = np.unique(np.concatenate([np.linspace(*view, _POINTS), own, [low, high]]))
    y = belief.density(x)
    digits = int(np.clip(np.log10(max(abs(low), abs(high)) / (high - low)) + 3, 3, 15))
    label = f"{curve.label}: {low:.{digits}g} to {high:.{digits}g}"
    axes.plot(x, y, color=colour, linestyle=dashes, linewidth=2, label=label)
    axes.fill_between(x, y, where=(low <= x) & (x <= high), color=colour, alpha=0.15, linewidth=0)
    # A density may be infinite at an edge.
    top = float(y[np.isfinite(y) & (x > view[0] + (own[-1] - own[0]) / 100) & (x < view[1])].max())
    for name, value, marker in (("mean", belief.mean, "o"), ("MAP", belief.mode, "^")):
        if value is not None and view[0] <= value <= view[1]:
            height = min(belief.density(value) or top, 1.05 * top)
            (mark,) = axes.plot(
                value, height, marker, color=colour, mec="white", ms=9, clip_on=False
            )
            if alone:
                mark.set_label(f"{name} {value:.{digits}g}")
    return top


def _ingredients(axes: Axes, view: tuple[float, float], belief: Belief, top: float) -> list[float]:
    x = np.linspace(*view, 4 * _POINTS)[1:-1]
    prior = np.exp(belief.prior.log_density(x))
    if np.isfinite(prior).any():
        axes.plot(x, prior, "--", color="#555555", label=f"prior: {str(belief.prior)[:44]}")
    logs = np.nan_to_num(belief.inputs.data.log_kernel(x, 1 - x), nan=-np.inf)
    likelihood = np.exp(logs - logs.max())
    # With the area of a density, as far as it is in view, but no taller than the posterior.
    likelihood *= min(1 / np.trapezoid(likelihood, x), top)
    axes.plot(x, likelihood, ":", color=COLOURS[1], linewidth=2, label="likelihood (scaled)")
    return [min(float(np.nan_to_num(prior).max()), 1.5 * top)]
