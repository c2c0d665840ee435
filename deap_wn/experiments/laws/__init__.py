"""Recovery of ground-truth formulas from data: benchmark suites and recovery criteria."""
