"""Reads the user's files for CUDA, since a run takes only one branch of each."""

import ast
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tpucheck_runner.core.cuda_packages import CUDA_PACKAGES
from tpucheck_runner.core.sources import is_own
from tpucheck_runner.porting import findings as advice
from tpucheck_runner.porting.findings import Advice, Findings, Place

DEVICE_NAME = re.compile(r"cuda(:\d*)?")


def read_own_files(findings: Findings, further: Iterable[str] = ()) -> None:
    loaded = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    for file in {*loaded, *findings.files, *further}:
        if isinstance(file, str) and file.endswith(".py") and is_own(file):
            for line, found in _within(_parsed(file), is_optional=False):
                findings.add(Place(file, line), found)


def is_optional_import(place: Place) -> bool:
    """Whether the program goes on without it, as it then will on a TPU."""
    return any(
        node.body[0].lineno <= place.line <= (node.body[-1].end_lineno or 0)
        for node in ast.walk(_parsed(place.file))
        if isinstance(node, ast.Try) and _forgives(node)
    )


def _parsed(file: str) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return ast.parse("".join(linecache.getlines(file)))
    return ast.Module([], [])


def _forgives(node: ast.Try) -> bool:
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)


def _within(node: ast.AST, is_optional: bool) -> Iterator[tuple[int, Advice]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from () if is_optional else _of_import(node)
    elif isinstance(node, ast.expr) and (found := _of_expression(node)):
        is_method = isinstance(node, ast.Attribute)
        yield (node.end_lineno or node.lineno) if is_method else node.lineno, found
        if not is_method or _cuda_member(node):
            return
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "cuda":
        yield node.func.end_lineno or node.lineno, advice.NAMES_CUDA
    is_optional |= isinstance(node, ast.Try) and _forgives(node)
    for child in ast.iter_child_nodes(node):
        yield from _within(child, is_optional)


def _of_import(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[int, Advice]]:
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        if node.module == "torch.cuda.amp":
            yield node.lineno, advice.AUTOCAST if "autocast" in names else advice.GRAD_SCALER
        names = [] if node.level else [node.module or ""]
    for package in {name.partition(".")[0] for name in names} & CUDA_PACKAGES.keys():
        yield node.lineno, advice.for_package(package)


def _cuda_member(node: ast.expr) -> str | None:
    found = re.fullmatch(r"torch\.cuda\.(\w+)[\w.]*", ast.unparse(node))
    return found[1] if found else None


def _of_expression(node: ast.expr) -> Advice | None:
    if isinstance(node, ast.Call):
        called = ast.unparse(node.func).rpartition(".")[2]
        if called == "GradScaler" and "tpu" not in ast.unparse(node):
            return advice.GRAD_SCALER
        if called == "autocast" and "cuda" in ast.unparse(node):
            return advice.AUTOCAST
    if isinstance(node, ast.Attribute):
        if member := _cuda_member(node):
            return advice.AUTOCAST if member == "amp" else advice.for_cuda_function(member)
        if node.attr == "is_cuda":
            return advice.ASKS_FOR_CUDA
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return (
            advice.NAMES_CUDA if DEVICE_NAME.fullmatch(node.value) or node.value == "nccl" else None
        )
    return None
