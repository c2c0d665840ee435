"""Fitness components: error, the Worst Neighbors score, age and size."""
