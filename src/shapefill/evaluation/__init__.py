"""Scores of a completion against the truth."""
