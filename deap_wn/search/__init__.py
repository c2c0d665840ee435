"""The search that solves a `Problem`. Its entry point is `driver.run_search`."""
