"""`Model`, and the parsing, simplification, printing and storage of formulas."""
