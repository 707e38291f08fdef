"""The questions that `show` and `plot` can put to a posterior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bayes.errors import ConfigError, InputError

if TYPE_CHECKING:
    from stream_bayes.metrics.posterior import Posterior
    from stream_bayes.models import Belief

Level = Annotated[
    float | None, typer.Option(metavar="P", help="Of the interval.  [default: the metric's]")
]
Hdi = Annotated[bool, typer.Option("--hdi", help="The shortest interval, not the equal-tailed.")]
Priors = Annotated[
    list[str] | None,
    typer.Option(
        "--prior", metavar="PRIOR", help='Also under this prior, such as "alpha = 2, beta = 198".'
    ),
]


def interval_of(
    belief: "Belief", about: "Posterior", level: float, *, hdi: bool
) -> tuple[float, float] | None:
    """The shortest if asked, or else of the kind that the metric publishes."""
    shortest = hdi or (about.settings is not None and about.settings.interval == "hdi")
    return (belief.hdi if shortest else belief.interval)(level)


@dataclass(frozen=True)
class Questions:
    level: Level = None
    hdi: Hdi = False
    details: Annotated[
        bool, typer.Option("--details", help="Also the MAP, median, sd and log evidence.")
    ] = False
    above: Annotated[
        float | None, typer.Option(metavar="X", help="The probability of a value above X.")
    ] = None
    density: Annotated[float | None, typer.Option(metavar="X", help="The density at X.")] = None
    predict: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="What N more trials, units of exposure or values will give."
        ),
    ] = None
    samples: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="N random draws.")
    ] = None
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the draws repeatable.")] = None
    priors: Priors = None

    def rows(self, posterior: "Posterior") -> list[dict[str, Any]]:
        """Its hash with the answers, and then the same under each other prior."""
        own = posterior.as_dict()
        try:
            rows = [own | self._answers(posterior, posterior)]
            for text in self.priors or ():
                rows.append(self._under(posterior.with_prior(text), posterior))
        except (ValueError, ConfigError) as error:
            problem = f"metric {posterior.metric}: {str(error).rstrip('.')}"
            raise InputError(f"{problem}{'.' * (problem[-1] != '?')} --metric picks one.") from None
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    def _under(self, belief: "Belief", about: "Posterior") -> dict[str, Any]:
        assert about.settings
        shared = ("metric", "campaign", "variant", "model", *about.settings.statistics)
        row = {name: about.as_dict().get(name) for name in shared}
        row |= {"mean": belief.mean, "mode": belief.mode, "sd": belief.sd}
        row |= {name: each.item() for name, each in belief.distribution.parameters.items()}
        return row | {"flags": belief.flags or None} | self._answers(belief, about)

    def _answers(self, belief: "Belief", about: "Posterior") -> dict[str, Any]:
        answers: dict[str, Any] = {}
        level = about.ci_level if self.level is None else self.level
        if self.level is not None or self.hdi or belief is not about:
            low, high = interval_of(belief, about, level, hdi=self.hdi) or (None, None)
            answers |= {"ci_low": low, "ci_high": high, "ci_level": level}
        if self.priors:
            answers["prior"] = str(belief.prior)
        if self.details:
            answers |= {"median": belief.median, "log_evidence": belief.log_evidence}
        if self.above is not None:
            answers["p_above"] = belief.probability_above(self.above)
        if self.density is not None:
            answers["density"] = belief.density(self.density)
        if self.predict is not None and (future := belief.predict(self.predict)):
            answers["predicted_mean"] = future.mean
            answers["predicted_low"], answers["predicted_high"] = future.interval(level)
        if self.samples and (drawn := belief.sample(self.samples, self.seed)) is not None:
            answers["samples"] = drawn.tolist()
        return answers
