"""The DEAP layer: selection, variation, the evolutionary loop and ``register``."""
