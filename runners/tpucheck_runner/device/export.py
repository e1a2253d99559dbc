"""Exports a case as one graph, and says which operators the graph needs."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.kernels import has_kernel
from tpucheck_runner.workloads.forward import Forward


class _WholeCase(torch.nn.Module):
    """Flat tensors in and out, so that no output class needs to be known to torch.export."""

    def __init__(self, case: Forward) -> None:
        super().__init__()
        self.model = case.module
        self.case = case

    def forward(self, *inputs: torch.Tensor) -> dict[str, Any]:
        return self.case.compute(self.model, inputs)


class Exported:
    def __init__(self, program: torch.export.ExportedProgram, source: torch.nn.Module) -> None:
        self.program = program
        self._source = source
        self._module = program.module()

    def step(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        """On the model's present weights and buffers, since each cell has its own copy of them."""
        source = self._source
        live: list[tuple[str, torch.Tensor]] = [*source.named_parameters(remove_duplicate=False)]
        live += source.named_buffers(remove_duplicate=False)
        owners = dict(self._module.named_modules(remove_duplicate=False))
        for path, tensor in live:
            owner, _, name = path.rpartition(".")
            if hasattr(owners.get(owner), name):
                setattr(owners[owner], name, tensor)
        return dict(self._module(*inputs))

    def _nodes(self) -> Iterator[torch.fx.Node]:
        for graph in self.program.graph_module.modules():
            if isinstance(graph, torch.fx.GraphModule):
                yield from graph.graph.nodes

    def describe(self) -> dict[str, Any]:
        calls = [node for node in self._nodes() if isinstance(node.target, torch._ops.OpOverload)]
        counts: Counter[Any] = Counter(node.target for node in calls)
        text = "\n".join(
            f"{node.target} {node.args} {node.kwargs} {_shape(node)}" for node in calls
        )
        return {
            "sha256": hashlib.sha256(text.encode()).hexdigest(),
            "operators": {
                op.name(): {"count": count, "support": support_of(op)}
                for op, count in sorted(counts.items(), key=lambda item: item[0].name())
            },
        }

    def stablehlo(self) -> str | None:
        """Needs no weights, so a graph that was exported on the meta device will do."""
        device = torch.device(torchtpu.DEVICE, 0)
        for node in self._nodes():
            node.args, node.kwargs = pytree.tree_map_only(
                torch.device, lambda d: device if d.type == "meta" else d, (node.args, node.kwargs)
            )
        for graph in self.program.graph_module.modules():
            if isinstance(graph, torch.fx.GraphModule):
                graph.recompile()
        values = [node.meta["val"] for node in self.program.graph.find_nodes(op="placeholder")]
        constants = {
            index: self.program.constants[spec.target]
            for index, spec in enumerate(self.program.graph_signature.input_specs)
            if values[index].device.type == "cpu" and spec.target in self.program.constants
        }
        arguments = [
            constants[index]
            if index in constants
            else torchtpu.placeholder(value.shape, value.dtype)
            for index, value in enumerate(values)
        ]
        with torch.no_grad():
            return torchtpu.lower(self.program.graph_module, arguments)


def export_case(case: Forward, inputs: Sequence[torch.Tensor]) -> Exported:
    whole = _WholeCase(case)
    return Exported(torch.export.export(whole, tuple(inputs), strict=False), whole)


def _shape(node: torch.fx.Node) -> list[int]:
    return list(getattr(node.meta.get("val"), "shape", ()))


def support_of(op: Any) -> str:
    name = op.name()
    if has_kernel(name, "PrivateUse1", "AutogradPrivateUse1"):
        return "implemented"
    if has_kernel(name, "CPU") and has_kernel(name, "CompositeExplicitAutogradNonFunctional"):
        # A structured operator's generic kernel only calls its `out` form.
        packet = getattr(getattr(torch.ops, op.namespace), op.overloadpacket.__name__.rstrip("_"))
        forms = (getattr(packet, form) for form in packet.overloads())
        found = any(
            form._schema.is_mutable and has_kernel(form.name(), "PrivateUse1") for form in forms
        )
        return "implemented" if found else "missing"
    generic = (
        "CompositeImplicitAutograd",
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
    )
    return (
        "decomposed"
        if has_kernel(name, *generic) or not torch._C._dispatch_has_kernel(name)
        else "missing"
    )
