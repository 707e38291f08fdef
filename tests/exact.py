"""Quantiles in 30-digit arithmetic, by Newton's method on the integrated density. No SciPy."""

import mpmath
from mpmath import exp, log, log1p, loggamma, mpf, sqrt


@mpmath.workdps(30)
def beta_quantile(a, b, probability):
    a, b = mpf(a), mpf(b)
    with mpmath.extradps(25):
        scale = loggamma(a + b) - loggamma(a) - loggamma(b)

    @mpmath.extradps(25)
    def density(t):
        return exp(scale + a * t - (a + b) * log1p(exp(t)))

    logit = _solve(density, log(a / b), sqrt(1 / a + 1 / b), probability)
    return float(1 / (1 + exp(-logit)))


@mpmath.workdps(30)
def gamma_quantile(shape, probability):
    shape = mpf(shape)

    @mpmath.extradps(25)
    def density(t):
        return exp(shape * t - exp(t) - loggamma(shape))

    return float(exp(_solve(density, log(shape), sqrt(1 / shape), probability)))


def _solve(density, mode, width, probability):
    """From the mode, where the distribution function turns, Newton's steps never overshoot."""
    below = [mode - width * steps for steps in (400, 100, 30, 10, 5, 2, 0)]
    place, mass = mode, mpmath.quad(density, below, method="gauss-legendre")
    while abs(step := (probability - mass) / density(place)) > width * 1e-15:
        mass += mpmath.quad(density, [place, place + step], method="gauss-legendre")
        place += step
    return place
