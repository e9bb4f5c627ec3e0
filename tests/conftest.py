"""The order of the test files."""

from collections import Counter


def pytest_collection_modifyitems(items):
    """Start with the files that have the most slow tests, so that parallel workers end together."""
    slow_counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (-slow_counts[item.path], item.path))
