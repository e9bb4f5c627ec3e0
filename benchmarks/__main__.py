"""Run a script of a subdirectory, such as spines/recognition.py, with the others importable.

python benchmarks spines.recognition ARGUMENT...
"""

import runpy
import sys

if len(sys.argv) < 2:
    sys.exit(__doc__)
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
