"""Usage: python -m tpucheck_rewriter SOCKET CACHE_FOLDER. Ends when standard input closes."""

import sys
import threading
from pathlib import Path

from tpucheck_rewriter.executables import ExecutableCache
from tpucheck_rewriter.server import RewriterServer


def main() -> None:
    socket_path, cache_folder = sys.argv[1:]
    server = RewriterServer(socket_path, ExecutableCache(Path(cache_folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


main()
