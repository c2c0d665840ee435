"""Typical DEAP scripts, run with and without `register`."""
