"""Timings of every interface, compared with unmodified DEAP and other evaluators."""
