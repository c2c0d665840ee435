"""Comparison of `WNRegressor` with other libraries, and ablations of its search."""
