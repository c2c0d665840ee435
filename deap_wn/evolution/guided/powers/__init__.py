"""A local search for compact formulas, represented as sums of power products with fitted exponents."""
