"""The demo: an ordinary DEAP script on a noisy curve, before and after adding `register`."""
