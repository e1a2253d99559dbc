"""Usage: python -m tpucheck_runner BACKEND FOLDER SUBJECTS, as src/machine/fork-server.ts does."""

import sys
from pathlib import Path

from tpucheck_runner.process.fork_server import serve

serve(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
