"""Priors of the conjugate families, as people state them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from stream_bayes.models import Beta, Gamma, InverseGamma, Normal, NormalInverseGamma
from stream_bayes.settings import Number, Settings

_LARGEST = 1e100


def _not_negative(flat: str) -> AfterValidator:
    def check(value: float) -> float:
        if value < 0:
            raise ValueError(f"it cannot be negative. For a flat prior use {flat}.")
        return value

    return AfterValidator(check)


Amount = Annotated[Number, Field(ge=-_LARGEST, le=_LARGEST)]
Pair = Annotated[list[Amount], Field(min_length=2, max_length=2)]
Positive = Annotated[Number, Field(gt=0, le=_LARGEST)]
Level = Annotated[Number, Field(gt=0, lt=1)]
_BetaParameter = Annotated[Number, _not_negative("alpha = 1, beta = 1"), Field(le=_LARGEST)]
_GammaParameter = Annotated[Number, _not_negative("shape = 1, rate = 0"), Field(le=_LARGEST)]


class Prior(Settings, ABC):
    @cached_property
    def built(self) -> Any:
        """As `models` takes it."""
        return self._build()

    @abstractmethod
    def _build(self) -> Any: ...

    def __str__(self) -> str:
        return str(self.built)


class FamilyPrior(Prior):
    family: ClassVar[Any]
    none: ClassVar[dict[str, float]] = {}
    """What `prior = "none"` stands for."""
    forms: ClassVar[tuple[str, ...]]
    """The sets of keys that may be given, each joined by "and"."""

    interval: Pair | None = None
    level: Level | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = [set(form.split(" and ")) for form in self.forms] + [set(self.none)]
        given = {name for name, value in self if value is not None}
        if given - ({"level"} if self.interval else set()) not in forms:
            raise ValueError(f"give {', or '.join(self.forms)}")
        if self.interval:
            self.built  # noqa: B018  (not every interval has a prior)
        return self

    def _build(self) -> Any:
        if self.interval:
            return self.family.between(*self.interval, self.level or 0.9)
        return self.family(**self._parameters())

    def _parameters(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class BetaPrior(FamilyPrior):
    family, none = Beta, {"alpha": 0, "beta": 0}
    forms = ("alpha and beta", "mean and strength", "interval")

    alpha: _BetaParameter | None = None
    beta: _BetaParameter | None = None
    mean: Level | None = None
    strength: Positive | None = None

    def _parameters(self) -> dict[str, Any]:
        if self.mean and self.strength:
            alpha = self.mean * self.strength
            return {"alpha": alpha, "beta": self.strength - alpha}
        return super()._parameters()


class GammaPrior(FamilyPrior):
    family, none = Gamma, {"shape": 0, "rate": 0}
    forms = ("shape and rate", "shape and scale", "mean and strength", "interval")

    shape: _GammaParameter | None = None
    rate: _GammaParameter | None = None
    scale: Annotated[Number, Field(ge=1 / _LARGEST)] | None = None
    mean: Positive | None = None
    strength: Positive | None = None

    def _parameters(self) -> dict[str, Any]:
        if self.mean and self.strength:
            return {"shape": self.mean * self.strength, "rate": self.strength}
        return {"shape": self.shape, "rate": 1 / self.scale if self.scale else self.rate}


class NormalPrior(FamilyPrior):
    family, forms = Normal, ("mean and sd", "interval")

    mean: Amount | None = None
    sd: Positive | None = None

    def _parameters(self) -> dict[str, Any]:
        return {"mean": 0, "sd": float("inf")} | super()._parameters()


class InverseGammaPrior(FamilyPrior):
    family, none = InverseGamma, {"shape": 0, "scale": 0}
    forms = ("shape and scale", "interval")

    shape: Annotated[Amount, Field(ge=0)] | None = None
    scale: Annotated[Amount, Field(ge=0)] | None = None


class NormalInverseGammaPrior(FamilyPrior):
    family, forms = NormalInverseGamma, ("mean and strength and shape and scale",)

    mean: Amount | None = None
    strength: Positive | None = None
    shape: Positive | None = None
    scale: Positive | None = None
