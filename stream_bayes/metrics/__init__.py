"""Metrics: views that turn tallies and a prior into a posterior. Pure."""
