"""Measurements and landmarks of vertebrae, defined once for completions and their references."""
