"""Serves the bridge over a Unix socket.

A frame is a tag byte, a 64-bit length and a payload. The bridge sends:

    v            asks which StableHLO version we read; answered by `a`
    o            the compile options of the program that follows
    r, s         a program to rewrite, or to replace by a stub; answered by `o` and `a`
    c            like `r`, but answered by `x` where the program was compiled before
    x            the executable that the last program compiled to, for the cache

Before its `o`, a program with bounded arguments has `b`, their bounds, and one with collectives has
`g`. A program may be answered by `i`, where it is invalid, or `u`, where a kernel cannot be
translated, and any request by `f`, where the rewriter itself failed. Each of these fails the
compilation.
"""

import socketserver
import struct
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tpucheck_rewriter import program
from tpucheck_rewriter.assignment import for_one_device
from tpucheck_rewriter.executables import ExecutableCache
from tpucheck_rewriter.mosaic.kernel import UntranslatableError
from tpucheck_rewriter.options import keeping_barriers, keeping_nan, with_effort
from tpucheck_rewriter.validity import InvalidProgramError, without_places

HEADER = struct.Struct("=cQ")


class RewriterServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    # TorchTPU compiles many programs at once.
    request_queue_size = 256

    def __init__(self, socket_path: str, cache: ExecutableCache) -> None:
        super().__init__(socket_path, Exchange)
        self.cache = cache
        self.listings = Path(socket_path).parent
        # MLIR's Python bindings are not safe to use from several threads.
        self.mlir_lock = threading.Lock()


class Exchange(socketserver.StreamRequestHandler):
    server: RewriterServer
    options = b""
    ranks: Sequence[int] = ()
    entry: Path | None = None

    def handle(self) -> None:
        while len(header := self.rfile.read(HEADER.size)) == HEADER.size:
            tag, size = HEADER.unpack(header)
            payload = self.rfile.read(size)
            if len(payload) < size:
                return
            try:
                replies = self.answer(tag, payload)
            except InvalidProgramError as error:
                replies = [(b"i", str(error).encode())]
            except UntranslatableError as error:
                replies = [(b"u", str(error).encode())]
            except Exception as error:
                replies = [(b"f", f"cannot rewrite this program: {without_places(error)}".encode())]
            for reply_tag, body in replies:
                self.wfile.write(HEADER.pack(reply_tag, len(body)) + body)

    def finish(self) -> None:
        if self.entry is not None:
            self.server.cache.release(self.entry)
        super().finish()

    def answer(self, tag: bytes, payload: bytes) -> list[tuple[bytes, bytes]]:
        cache = self.server.cache
        if tag == b"v":
            return [(b"a", struct.pack("=3q", *program.readable_version()))]
        if tag == b"o":
            self.options, self.ranks = for_one_device(payload)
            return []
        if tag == b"x":
            if self.entry is not None and payload:
                cache.keep(self.entry, payload)
            return []
        if tag == b"c":
            self.entry = cache.entry(self.options, payload)
            if (executable := cache.recall_or_claim(self.entry)) is not None:
                cache.release(self.entry)
                return [(b"x", executable)]
        rewrite = partial(program.rewrite, ranks=self.ranks, listings=self.server.listings)
        with self.server.mlir_lock:
            result = program.stub(payload) if tag == b"s" else rewrite(payload)
        options = keeping_barriers(keeping_nan(with_effort(self.options, result.longest_loop)))
        notes = [(b"g", b"")] if result.has_collectives else []
        if any(result.bounds):
            notes.append((b"b", struct.pack(f"={len(result.bounds)}q", *result.bounds)))
        if notes and self.entry is not None:
            # A kept executable would come back without them.
            cache.release(self.entry)
            self.entry = None
        return [*notes, (b"o", options), (b"a", result.code)]
