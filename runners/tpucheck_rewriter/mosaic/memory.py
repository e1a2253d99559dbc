"""A kernel's memory. Each buffer is a tensor, which a store replaces by a new one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from tpucheck_rewriter import values
from tpucheck_rewriter.values import Index

# The buffer that says whether every copy and store so far stayed within bounds.
SOUND = "sound"


@dataclass(frozen=True)
class View:
    """A box within a buffer. `axes` are the buffer's axes that the view still shows."""

    buffer: Hashable
    starts: tuple[Index, ...]
    sizes: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def shape(self) -> list[int]:
        return [self.sizes[axis] for axis in self.axes]

    def part(self, offsets: Sequence[Index], shape: Sequence[int]) -> "View":
        starts, sizes = list(self.starts), list(self.sizes)
        shape = [1] * (len(self.axes) - len(shape)) + list(shape)
        for axis, offset, size in zip(self.axes, offsets, shape, strict=True):
            starts[axis], sizes[axis] = values.plus(starts[axis], offset), size
        return replace(self, starts=tuple(starts), sizes=tuple(sizes))

    def squeezed(self, shape: Sequence[int]) -> "View":
        kept: list[int] = []
        for axis in reversed(self.axes):
            if len(kept) < len(shape) and self.sizes[axis] == shape[-1 - len(kept)]:
                kept.append(axis)
        return replace(self, axes=tuple(reversed(kept)))


class Memory(dict[Hashable, ir.Value]):
    def allocate(self, buffer: Hashable, contents: ir.Value) -> View:
        self[buffer] = contents
        shape = tuple(contents.type.shape)
        return View(buffer, (0,) * len(shape), shape, tuple(range(len(shape))))

    def read(self, view: View) -> ir.Value:
        contents = self[view.buffer]
        starts = [values.scalar(start) for start in view.starts]
        if list(view.sizes) != contents.type.shape:
            contents = stablehlo.dynamic_slice(contents, starts, view.sizes)
        if (inside := self._inside(view)) is not None:
            contents = stablehlo.select(inside, contents, values.unwritten(contents.type))
        return values.reshaped(contents, view.shape)

    def write(self, view: View, value: ir.Value) -> None:
        self.require_inside(view)
        value, whole = values.reshaped(value, view.sizes), self[view.buffer]
        if value.type != whole.type:
            starts = [values.scalar(start) for start in view.starts]
            value = stablehlo.dynamic_update_slice(whole, value, starts)
        self[view.buffer] = value

    def require_inside(self, view: View) -> None:
        """StableHLO would move a stray access back within bounds, where a TPU halts."""
        if (inside := self._inside(view)) is not None:
            self[SOUND] = stablehlo.and_(self[SOUND], inside)

    def _inside(self, view: View) -> ir.Value | None:
        """None where that is certain."""
        tests = []
        ends = self[view.buffer].type.shape
        for start, size, end in zip(view.starts, view.sizes, ends, strict=True):
            if not (isinstance(start, int) and 0 <= start <= end - size):
                tests += [values.compare(start, "GE", 0), values.compare(start, "LE", end - size)]
        return reduce(stablehlo.and_, tests) if tests else None
