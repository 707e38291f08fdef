"""`plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli import questions
from stream_bayes.cli.options import DEFAULT_URL, ConfigFile, Namespace, Url, connected, load
from stream_bayes.cli.output import printable
from stream_bayes.cli.reading import chosen_metrics, no_posterior
from stream_bayes.errors import InputError, StreamBayesError

if TYPE_CHECKING:
    from stream_bayes.metrics.posterior import Posterior
    from stream_bayes.models import Belief


def plot(
    campaign: Annotated[str, typer.Argument(help="The campaign.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .png or .svg file.")
    ] = Path("posterior.png"),
    metric: Annotated[
        str | None, typer.Option(help="The metric.  [default: the first that has a posterior]")
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant.")] = None,
    whole: Annotated[bool, typer.Option("--whole", help="All variants together.")] = False,
    priors: questions.Priors = None,
    grid: Annotated[
        bool, typer.Option("--grid", help="The grid approximation against the closed form.")
    ] = False,
    level: questions.Level = None,
    hdi: questions.Hdi = False,
    redis: Url = DEFAULT_URL,
    config: ConfigFile = None,
    namespace: Namespace = None,
) -> None:
    """Draw prior, likelihood and posterior; or overlay variants, priors or the grid."""
    if output.suffix.lower() not in (".png", ".svg"):
        raise InputError(f'--output is "{output}"; it must end in .png or .svg.')
    with connected(redis, load(config), namespace) as client:
        metrics = chosen_metrics(client, metric)
        every = (list(client.posteriors(name, [campaign])) for name in metrics)
        found = next((arms for arms in every if arms), [])
    if not (chosen := [each for each in found if each.variant == variant]):
        raise no_posterior(campaign, variant)
    (one,) = chosen
    level = one.ci_level if level is None else level
    by_variant = one.variants and not (whole or priors or grid)
    try:
        from stream_bayes.pictures import Curve, draw

        beliefs = {f"{each.variant}": each for each in found[1:]} if by_variant else {}
        curves = [
            Curve(printable(label), belief, questions.interval_of(belief, one, level, hdi=hdi))
            for label, belief in (beliefs or _compared(one, priors or [], grid=grid)).items()
        ]
        title = printable(
            f"{one.campaign}{f', variant {variant}' if variant else ''}: {one.metric}"
        )
        quantity = printable(metrics[one.metric].quantity)
        draw(output, curves, title, quantity, level)
    except ModuleNotFoundError:
        raise StreamBayesError('plot needs Matplotlib: install with the extra "plot".') from None
    except ValueError as error:
        raise InputError(f"{error}.") from None
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}.") from None
    print(printable(str(output)))


def _compared(one: "Posterior", priors: list[str], *, grid: bool) -> "dict[str, Belief]":
    from stream_bayes.models import Belief, GridSpec

    beliefs = [one, *(questions.under_prior(one, text) for text in priors)]
    if not grid:
        return {f"from {each.prior}" if priors else "posterior": each for each in beliefs}
    prior, data, spec = one.inputs
    if priors or not data.conjugate(prior):
        raise InputError("--grid needs a conjugate prior to compare with, and no --prior.")
    return {
        "closed form": Belief(prior, data),
        "grid": Belief(prior, data, grid=spec or GridSpec()),
    }
