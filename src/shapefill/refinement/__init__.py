"""Refinement of a predicted solid: the simplest hypothesis that explains the measurements."""
