"""Priors as people state them."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from stream_bayes.settings import Number, Settings

_LARGEST = 1e100


def _not_negative(flat: str) -> AfterValidator:
    def check(value: float) -> float:
        if value < 0:
            raise ValueError(f"it cannot be negative. For a flat prior use {flat}.")
        return value

    return AfterValidator(check)


_BetaParameter = Annotated[Number, _not_negative("alpha = 1, beta = 1"), Field(le=_LARGEST)]
_GammaParameter = Annotated[Number, _not_negative("shape = 1, rate = 0"), Field(le=_LARGEST)]


def _given(prior: Settings) -> set[str]:
    return {name for name, value in prior if value is not None}


class BetaPrior(Settings):
    alpha: _BetaParameter | None = None
    beta: _BetaParameter | None = None
    mean: Annotated[Number, Field(gt=0, lt=1)] | None = None
    strength: Annotated[Number, Field(gt=0, le=_LARGEST)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if _given(self) not in ({"alpha", "beta"}, {"mean", "strength"}):
            raise ValueError("give alpha and beta, or mean and strength")
        return self

    @property
    def parameters(self) -> tuple[float, float]:
        if self.mean and self.strength:
            return self.mean * self.strength, self.strength - self.mean * self.strength
        return self.alpha or 0, self.beta or 0

    def __str__(self) -> str:
        return "Beta({:g}, {:g})".format(*self.parameters)


class GammaPrior(Settings):
    shape: _GammaParameter | None = None
    rate: _GammaParameter | None = None
    scale: Annotated[Number, Field(ge=1 / _LARGEST)] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if _given(self) not in ({"shape", "rate"}, {"shape", "scale"}):
            raise ValueError("give shape and rate, or shape and scale")
        return self

    @property
    def parameters(self) -> tuple[float, float]:
        return self.shape or 0, 1 / self.scale if self.scale else self.rate or 0

    def __str__(self) -> str:
        return "Gamma(shape {:g}, rate {:g})".format(*self.parameters)
