"""One call of an operator, and how it is made on any device, in any width."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core.placement import Placement
from tpucheck_runner.core.repro import is_inexact, map_tensors, tensors_of
from tpucheck_runner.operators.entries import Entry

Results = dict[str, torch.Tensor]
# Takes a call's arguments. Tracing wraps it.
Function = Callable[..., Any]
ARGUMENT = "argument"


def is_view(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and (
        not tensor.is_contiguous() or bool(tensor.storage_offset()) or tensor.is_conj()
    )


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """All that lies behind a view. `to` would copy only what it shows, and lose the strides."""
    if not is_view(tensor):
        return tensor
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def viewed_like(memory: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if not is_view(tensor):
        return memory
    view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return view.conj() if tensor.is_conj() else view


def is_device(leaf: Any) -> bool:
    return isinstance(leaf, torch.device) or (isinstance(leaf, str) and leaf == "cpu")


@dataclass(frozen=True, eq=False)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    in_place: bool = False
    # Each result depends only on the inputs at its own position.
    elementwise: bool = False
    # Its integer tensors belong on the CPU, whatever the device.
    host_integers: bool = False
    # PyTorch's own way to make the results unique before they are differentiated.
    process: Callable[[Any], Any] = lambda results: results
    # The paths of the inputs that take a gradient.
    trained: frozenset[str] = frozenset()
    # Set where gradients are taken: those of the results.
    cotangents: tuple[torch.Tensor, ...] | None = None

    def tensors(self) -> dict[str, torch.Tensor]:
        """By a path such as `.0` or `.weight`."""
        return tensors_of(self.args) | tensors_of(self.kwargs)

    def floats(self) -> dict[str, torch.Tensor]:
        """The inputs whose values rounding could change."""
        return {
            path: tensor
            for path, tensor in self.tensors().items()
            if is_inexact(tensor) and tensor.layout == torch.strided and not path.startswith(".out")
        }

    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors().values())

    def mapped(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> "Call":
        args, kwargs = (map_tensors(part, change) for part in (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def with_values(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> "Call":
        """Changes the floating inputs' values, and keeps their layout."""
        floats = self.floats()
        return self.mapped(
            lambda path, t: viewed_like(change(path, memory_of(t)), t) if path in floats else t
        )

    def stays_on_host(self, path: str, tensor: torch.Tensor) -> bool:
        return self.host_integers and path != ".0" and not is_inexact(tensor)


def function_of(entry: Entry, call: Call) -> Function:
    function: Function = entry.inplace_variant if call.in_place else entry.op
    return function


def leaves_of(value: Any, path: str = "result") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, bool | int | float | complex):
        yield path, torch.tensor(value)
    elif isinstance(value, Sequence) and not isinstance(value, str):
        for position, item in enumerate(value):
            yield from leaves_of(item, f"{path}.{position}")


def differentiable(call: Call, returned: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves_of(call.process(returned)) if leaf.requires_grad]


def placed(call: Call, placement: Placement) -> tuple[Call, Results]:
    """The call with fresh copies of its tensors, and the memory behind each."""
    memories: Results = {}

    def place(path: str, tensor: torch.Tensor) -> torch.Tensor:
        if call.stays_on_host(path, tensor):
            return tensor.clone()
        memories[path] = placement.copy_of(memory_of(tensor))
        view = viewed_like(memories[path], tensor)
        return view.requires_grad_() if path in call.trained else view

    def translate(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype) and leaf in (torch.float32, torch.complex64):
            return placement.widened(torch.empty(0, dtype=leaf)).dtype
        return placement.device if is_device(leaf) else leaf

    moved = call.mapped(place)
    args, kwargs = pytree.tree_map(translate, (moved.args, moved.kwargs), is_leaf=_is_size)
    return replace(moved, args=args, kwargs=kwargs), memories


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.Size)


def results_of(function: Function, call: Call, placement: Placement) -> Results:
    """What the call returns and leaves in its arguments or, with cotangents, its gradients."""
    moved, memories = placed(call, placement)
    with torch.set_grad_enabled(call.cotangents is not None):
        returned = function(*moved.args, **moved.kwargs)
        if call.cotangents is None:
            arguments = {ARGUMENT + path: memory for path, memory in memories.items()}
            return dict(leaves_of(returned)) | arguments
        outputs = differentiable(call, returned)
    if not outputs:
        return {}
    inputs = {path: t for path, t in moved.tensors().items() if path in call.trained}
    cotangents = [placement.copy_of(cotangent) for cotangent in call.cotangents]
    with torch.autocast(placement.device, enabled=False):
        found = torch.autograd.grad(outputs, [*inputs.values()], cotangents, allow_unused=True)
    return {
        f"gradient{path}": torch.zeros_like(given) if gradient is None else gradient
        for (path, given), gradient in zip(inputs.items(), found, strict=True)
    }
