"""Complete partial 3D scans with diffusion priors."""

import lazy_loader

# `__init__.pyi` lists the exports. Each is imported on first use, so `shapefill --help` is fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
