"""`python -m shapefill`, which is also what `torchrun -m shapefill` runs."""

from shapefill.cli.main import main

main()
