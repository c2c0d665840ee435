"""What is fitted, as immutable data. The search is in `deap_wn.search`."""
