"""Whole frames: segmentation into objects, their completion, and the scene that results."""
