"""Store the classifier's class in a retrained point prior, so that it is selected and rejects.

python benchmarks fitting.category PRIOR_FILE CATEGORY
"""

import sys
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from shapefill.priors.points.categories import CLASSES
from shapefill.priors.registry import load_prior
from shapefill.priors.storage import save_prior

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in CLASSES[:-1]:
        sys.exit(f"{__doc__}\nCATEGORY is one of {', '.join(CLASSES[:-1])}")
    prior = load_prior(path := Path(sys.argv[1]))
    metadata = structs.replace(prior.metadata, category=sys.argv[2])
    save_prior(replace(prior, metadata=metadata), path, overwrite=True)
