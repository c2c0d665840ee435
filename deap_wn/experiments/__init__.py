"""The papers' problems, protocols and statistics.

Import submodules explicitly; this package imports none, because most of them require pandas. For the
Worst Neighbors thesis, `thesis_studies` executes the runs and `thesis` builds the report.
"""
