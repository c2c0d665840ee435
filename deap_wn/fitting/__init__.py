"""Losses, and the least-squares fitting of weights and constants."""
