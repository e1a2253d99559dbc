"""Every use of TorchTPU's private API. A new torch-tpu release should need changes only here.

Imports are late, because importing torch_tpu loads the PjRT plugin, and the fork server must
choose that first.
"""

import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace
from typing import Any

DEVICE = "tpu"
PROCESS_GROUP = "tpu_dist"
# Its torch.compile backend, which runs a graph's operators in order to lower them.
COMPILER = "/torch_tpu/_internal/compile/"
# Kernels ask which chip they are on, and the `cpu` backend's arithmetic is this one's.
STAND_IN_CHIP = "TPU v6e"


def preload() -> None:
    importlib.import_module("torch_tpu")


def register_device() -> None:
    """Autoload does this only where it finds a TPU."""
    importlib.import_module("torch_tpu")._loader._init_device(DEVICE)


def open_device() -> None:
    """Where TorchTPU sees no chip, `torch.manual_seed` passes over the device until it is open."""
    sys.modules["torch"].ones(1).to(DEVICE)


def api() -> Any:
    """The `torch.tpu` module."""
    return sys.modules["torch.tpu"]


def stand_in_for_chip() -> None:
    hardware: Any = importlib.import_module("torch_tpu._internal.utils.hardware")
    hardware.get_tpu_device_name = lambda: STAND_IN_CHIP


def topology_of(ranks: int) -> str:
    """Of that many of this machine's devices."""
    hardware = importlib.import_module("torch_tpu._internal.utils.hardware")
    return str(hardware.get_tpu_topology(ranks))


def keep_handshake_in(folder: str) -> None:
    """Its compilation handshake would listen on every interface, at one port for all groups."""
    handshake: Any = importlib.import_module("torch_tpu._internal.distributed.handshake")
    port, sockets = handshake._DEFAULT_HANDSHAKE_PORT, handshake.zmq.Socket
    handshake._get_validated_port = lambda is_coordinator: port

    def redirected(method: Callable[..., Any]) -> Callable[..., Any]:
        local = f"ipc://{folder}/handshake"
        return lambda socket, to: method(socket, local if to.endswith(f":{port}") else to)

    sockets.bind, sockets.connect = redirected(sockets.bind), redirected(sockets.connect)


def note_source_lines() -> None:
    """From here on, each operation in a program has the Python stack that made it."""
    importlib.import_module("torch_tpu._internal.compile.tpu_torch_compile").push_enable_tracebacks(
        True
    )


def _kernel_registry() -> Any:
    return importlib.import_module("torch_tpu._internal.pallas.tpu_torch_pallas")


def on_kernel(note: Callable[[str, bytes], object]) -> None:
    """Hears of each Pallas or Helion kernel's name and StableHLO, before it first runs."""
    register = _kernel_registry().register_custom_kernel

    def noted(name: str, key: str, serialized_mlir_module: bytes) -> None:
        note(name, bytes(serialized_mlir_module))
        register(name, key, serialized_mlir_module=serialized_mlir_module)

    _kernel_registry().register_custom_kernel = noted


def offer_pallas_alone() -> None:
    """In a runner that must not open the device, a kernel can be defined, and cannot be run."""

    def refuse(name: str, *args: object, **kwargs: object) -> None:
        raise RuntimeError(f"the kernel {name} needs a plain PyTorch branch for the CPU")

    _kernel_registry().register_custom_kernel = refuse
    pallas = importlib.import_module("torch_tpu._internal.pallas")
    vars(sys.modules["torch"])["tpu"] = SimpleNamespace(pallas=pallas, is_available=lambda: False)


def _execution_mode() -> Any:
    return importlib.import_module("torch_tpu._internal.execution_mode")


def eager_mode(mode: str) -> AbstractContextManager[None]:
    modes = api().EagerMode
    chosen = {"debug": modes.DEFER_NEVER_AND_LAUNCH_BLOCKING, "fuse": modes.DEFER_AND_FUSE}
    scope: AbstractContextManager[None] = api().set_eager_mode(chosen.get(mode, modes.DEFER_NEVER))
    return scope


def precision_scope(precision: str) -> AbstractContextManager[None]:
    name = {"medium": "DEFAULT", "high": "HIGH", "highest": "HIGHEST"}[precision]
    scope: AbstractContextManager[None] = api().precision(getattr(api().Precision, name))
    return scope


def forbid_cpu_fallback() -> None:
    """A missing operator then raises, where it would otherwise run on the host unseen."""
    _execution_mode().enable_cpu_fallback = False


def cpu_fallback_enabled() -> bool:
    return bool(_execution_mode().enable_cpu_fallback)


def program_launches() -> int:
    """Eager execution looks each program up in the compilation cache before it launches it."""
    return int(api()._get_cache_requests())


def compilations() -> int:
    return int(api()._get_cache_misses())


def compile_seconds() -> float:
    entries = api()._get_cache_stats().per_entry_stats
    return float(sum(entry.compilation_duration.total_seconds() for entry in entries))


def clear_compiled_programs() -> None:
    api()._clear_cache()


@contextmanager
def deferred() -> Iterator[None]:
    """Ops only build a graph, which `pending_stablehlo` can then print."""
    with _execution_mode().set_eager_mode(_execution_mode()._EagerMode.INTERNAL_DEFER_ALL):
        yield


def pending_stablehlo(tensors: Sequence[Any]) -> str:
    return str(importlib.import_module("torch_tpu._internal.sync").computation_mlir(tensors))


def materialize(tensors: Sequence[Any]) -> None:
    """Computes these tensors, and waits for them, without copying them to the host."""
    importlib.import_module("torch_tpu._internal.sync").synchronize(list(tensors), wait=True)


def placeholder(shape: Sequence[int], dtype: Any) -> Any:
    """A device tensor with no memory behind it, for lowering."""
    compiler = importlib.import_module("torch_tpu._internal.compile.tpu_torch_compile")
    return compiler.placeholder(list(shape), dtype, False)


def lower(graph_module: Any, arguments: Sequence[Any]) -> str | None:
    """The graph's StableHLO, or None where it computes nothing. TorchTPU compiles it too."""
    export = importlib.import_module("torch_tpu._internal.export.export")
    lowered = export.fx_to_mlir(graph_module, args=list(arguments))
    return None if lowered.is_noop else str(lowered.serialize_text(enable_debug_info=True))
