"""Operators with more than one right answer: what all of their right answers have in common.

Each function takes the arguments and the results, on the CPU, and is copied into reproducers.
"""

from collections.abc import Callable
from typing import Any

import torch


def singular_vectors(args: Any, kwargs: Any, results: Any) -> Any:
    u, s, vh = results
    size = s.shape[-1]
    return s, (u[..., :size] * s[..., None, :]) @ vh[..., :size, :], u.mH @ u, vh @ vh.mH


def old_singular_vectors(args: Any, kwargs: Any, results: Any) -> Any:
    u, s, v = results
    size = s.shape[-1]
    return s, (u[..., :size] * s[..., None, :]) @ v.mH[..., :size, :], u.mH @ u, v.mH @ v


def hermitian_eigenvectors(args: Any, kwargs: Any, results: Any) -> Any:
    values, vectors = results
    return values, (vectors * values[..., None, :]) @ vectors.mH, vectors.mH @ vectors


def eigenvectors(args: Any, kwargs: Any, results: Any) -> Any:
    values, vectors = results
    product = (vectors * values[..., None, :]) @ torch.linalg.pinv(vectors)
    return values.real.sort().values, values.imag.sort().values, product, vectors.norm(dim=-2)


def eigenvalues(args: Any, kwargs: Any, results: Any) -> Any:
    return results[0].real.sort().values, results[0].imag.sort().values


def orthogonal_factor(args: Any, kwargs: Any, results: Any) -> Any:
    q, r = results
    return (r.abs(), q @ r, q.mH @ q) if q.numel() else (r.abs(),)


def chosen_among_ties(args: Any, kwargs: Any, results: Any, position: int = 1) -> Any:
    """Any of several equal values may be chosen, each once. Only a stable sort says which."""
    given, indices = args[0], results[-1]
    if kwargs.get("stable") or not given.ndim or indices.is_floating_point():
        return results
    dim = args[position] if len(args) > position else kwargs.get("dim", -1)
    if indices.ndim < given.ndim:
        indices = indices.unsqueeze(dim)
    is_repeated = indices.sort(dim).values.diff(dim=dim) == 0
    return *results[:-1], given.gather(dim, indices), is_repeated.sum(dim)


def kth_among_ties(args: Any, kwargs: Any, results: Any) -> Any:
    return chosen_among_ties(args, kwargs, results, position=2)


def top_among_ties(args: Any, kwargs: Any, results: Any) -> Any:
    values, chosen, *rest = chosen_among_ties(args, kwargs, results, position=2)
    if (args[4] if len(args) > 4 else kwargs.get("sorted", True)) or not rest:
        return values, chosen, *rest
    dim = args[2] if len(args) > 2 else kwargs.get("dim", -1)
    return values.sort(dim).values, chosen.sort(dim).values, *rest


def median_among_ties(args: Any, kwargs: Any, results: Any) -> Any:
    return results if len(results) == 1 else chosen_among_ties(args, kwargs, results)


def first_result(args: Any, kwargs: Any, results: Any) -> Any:
    """The others are kept for the backward pass, in a form that is up to each device."""
    return results[:1]


Answer = Callable[[Any, Any, Any], Any]
TIES: dict[str, Answer] = {
    **dict.fromkeys(["sort", "msort", "argsort", "mode"], chosen_among_ties),
    **dict.fromkeys(["median", "nanmedian"], median_among_ties),
    "kthvalue": kth_among_ties,
    "topk": top_among_ties,
}
_LOW_RANK = ["pca_lowrank", "svd_lowrank"]
_SAVING = ["native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"]
ANSWERS: dict[str, Answer] = {
    "linalg.svd": singular_vectors,
    **dict.fromkeys(["svd", *_LOW_RANK], old_singular_vectors),
    "linalg.eigh": hermitian_eigenvectors,
    "linalg.eig": eigenvectors,
    "linalg.eigvals": eigenvalues,
    **dict.fromkeys(["qr", "linalg.qr"], orthogonal_factor),
    **dict.fromkeys(_SAVING, first_result),
    **TIES,
}


def gradient_is_open(name: str, args: Any, kwargs: Any) -> bool:
    """It follows the signs of singular vectors, the choice among ties, or an order left open."""
    if name == "topk" and not (args[4] if len(args) > 4 else kwargs.get("sorted", True)):
        return True
    chooses = name in (*TIES, "quantile", "nanquantile")
    return name in _LOW_RANK or (chooses and args[0].unique().numel() < args[0].numel())
