"""`mutGuided`: a mutation that generates many candidates and keeps the one that best fits the data."""
