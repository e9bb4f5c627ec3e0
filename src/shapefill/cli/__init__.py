"""The shapefill command."""
