"""Posterior distributions, each computed for many campaigns at once. Pure."""
