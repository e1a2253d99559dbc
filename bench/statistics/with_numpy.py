"""The addon's comparison as a careful NumPy user would write it, and the tensors to run it on.

It maps the files, works in cache-sized chunks, sums products without temporaries, and masks only
the chunks that hold a special value.
"""

import json
import struct
import sys
import time
from pathlib import Path

import numpy as np

ROWS, WIDTH = 65536, 4096
CHUNK_ROWS = 8
FILL_THRESHOLD = 1e6


def write(reference: Path, candidate: Path) -> None:
    entry = {"dtype": "F32", "shape": [ROWS, WIDTH], "data_offsets": [0, 4 * ROWS * WIDTH]}
    header = json.dumps({"x": entry}).encode().ljust(120)
    random = np.random.default_rng(0)
    with reference.open("wb") as first, candidate.open("wb") as second:
        for file in (first, second):
            file.write(struct.pack("<Q", len(header)) + header)
        for _ in range(ROWS // 1024):
            values, noise = random.standard_normal((2, 1024, WIDTH), dtype=np.float32)
            first.write(values.tobytes())
            second.write((values + 1e-3 * noise).tobytes())


def mapped(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
    return np.asarray(np.memmap(path, np.float32, "r", 8 + length, (ROWS, WIDTH)))


def compare(reference: np.ndarray, candidate: np.ndarray) -> dict[str, float]:
    rows = np.zeros((8, ROWS))
    columns = np.zeros((3, WIDTH))
    non_finite, fills, fill_error = 0, 0, 0.0
    for start in range(0, ROWS, CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        r = reference[chunk].astype(np.float64)
        e = candidate[chunk] - r
        largest, error_sum = np.abs(reference[chunk]).max(1), e.sum(1)
        row_counts, column_counts = np.full(CHUNK_ROWS, WIDTH), CHUNK_ROWS
        if not (np.isfinite(error_sum).all() and largest.max() < FILL_THRESHOLD):
            finite = np.isfinite(e)
            fill = finite & (np.abs(r) >= FILL_THRESHOLD)
            non_finite += (~finite & (candidate[chunk] != r)).sum()
            fills += fill.sum()
            fill_error = np.abs(e[fill] / r[fill]).max(initial=fill_error)
            kept = finite & ~fill
            r, e = np.where(kept, r, 0), np.where(kept, e, 0)
            largest, error_sum = np.abs(r).max(1), e.sum(1)
            row_counts, column_counts = kept.sum(1), kept.sum(0)
        products = np.vecdot(r, r), np.vecdot(e, e), np.vecdot(r, e)
        rows[:, chunk] = row_counts, r.sum(1), error_sum, *products, np.abs(e).max(1), largest
        columns[0] += column_counts
        columns[1] += np.einsum("ij,ij->j", r, r)
        columns[2] += np.einsum("ij,ij->j", e, e)
    return {"errorSquares": rows[4].sum(), "columnErrorSquares": columns[2].sum()}


def compare_whole(reference: np.ndarray, candidate: np.ndarray) -> dict[str, float]:
    """The same sums over whole arrays, as most scripts do it."""
    r = reference.astype(np.float64)
    e = candidate - r
    left_out = ~(np.isfinite(e) & (np.abs(reference) < FILL_THRESHOLD))
    r[left_out] = e[left_out] = 0
    rows = [WIDTH - left_out.sum(1), r.sum(1), e.sum(1), np.abs(e).max(1), np.abs(r).max(1)]
    rows += [np.vecdot(r, r), np.vecdot(r, e), np.vecdot(e, e)]
    columns = [ROWS - left_out.sum(0), np.einsum("ij,ij->j", r, r), np.einsum("ij,ij->j", e, e)]
    return {"errorSquares": rows[-1].sum(), "columnErrorSquares": columns[-1].sum()}


def main() -> None:
    action, *names = sys.argv[1:]
    reference, candidate = map(Path, names)
    if action == "write":
        write(reference, candidate)
        return
    method = {"chunked": compare, "whole": compare_whole}[action]
    start = time.perf_counter()
    totals = method(mapped(reference), mapped(candidate))
    print(json.dumps({"ms": 1000 * (time.perf_counter() - start), **totals}))


if __name__ == "__main__":
    main()
