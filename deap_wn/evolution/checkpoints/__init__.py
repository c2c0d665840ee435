"""Checkpoints of `eaFront`: the file format, the identity of a run, and the migration of earlier versions."""
