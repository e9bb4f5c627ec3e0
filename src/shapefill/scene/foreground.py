"""Splitting of a binary mask, whose one label may cover separate objects."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array
from shapefill.geometry.views import sample_image
from shapefill.io.frames import Frame
from shapefill.segmentation.clusters import label_clusters

BINARY_LABELS = ([1], [255], [65535])
MIN_DISTANCE = 0.04  # of the range, between objects that adjoin in the image


def split_foreground(frame: Frame) -> Frame:
    """Return `frame` with a label for each region of its mask that is apart in the image or in 3D.

    A thin strip, such as the background that a mask's border lets in, joins the nearest region.
    """
    has_objects = frame.labels is not None and frame.labels.any()
    if frame.label_image is None or not (frame.shape.views and has_objects):
        return frame
    view, is_foreground = frame.shape.views[0], frame.label_image > 0
    labels = np.array(frame.labels, int)
    points = frame.shape.points[labels > 0].astype(float)
    pixels = view.sample_rays(points).pixels
    components = sample_image(ndimage.label(ndimage.maximum_filter(is_foreground, 3))[0], pixels)
    distance = MIN_DISTANCE * float(np.median(np.linalg.norm(points - view.position, axis=1)))
    keys = label_clusters(points, distance) * (components.max() + 1) + components
    image = np.zeros(is_foreground.shape, int)
    image[tuple(np.rint(pixels.T[::-1]).astype(int))] = keys + 1

    def fill_mask(seeds: Array) -> Array:
        nearest = ndimage.distance_transform_edt(seeds == 0, None, False, True)
        return seeds[tuple(nearest)] * is_foreground

    image, width = fill_mask(image), view.edge_width + 2
    cores = image * (ndimage.minimum_filter(image, width) == ndimage.maximum_filter(image, width))
    regions = np.unique(cores[cores > 0])
    if len(regions) < 2:
        return frame
    image = np.searchsorted(regions, fill_mask(image * np.isin(image, regions)), side="right")
    labels[labels > 0] = sample_image(image, pixels)
    return replace(frame, labels=labels, label_image=image)
