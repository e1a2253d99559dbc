"""Usage: python -m tpucheck_runner BACKEND SCRATCH_FOLDER. Driven by src/machine/fork-server.ts."""

import sys
from pathlib import Path

from tpucheck_runner.process.fork_server import serve

serve(sys.argv[1], Path(sys.argv[2]))
