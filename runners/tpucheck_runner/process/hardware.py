"""This machine's TPU, read from the PCI tree, so that no part of the runtime has to load."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

GOOGLE = "0x1ae0"


@dataclass(frozen=True)
class Generation:
    # Dense bfloat16, as Google publishes it for one chip.
    teraflops: int
    devices_per_chip: int = 1

    @property
    def peak_flops(self) -> int:
        return self.teraflops * 10**12 // self.devices_per_chip


# v4, v5p, v5e, v6e and v7x, by PCI device id.
GENERATIONS = {
    "0x005e": Generation(275),
    "0x0062": Generation(459),
    "0x0063": Generation(197),
    "0x006f": Generation(918),
    "0x0076": Generation(2307, devices_per_chip=2),
}


@dataclass(frozen=True)
class Chip:
    """What one runner holds. On v7x that is half of a physical chip."""

    number: int
    generation: Generation
    node: Path


class ChipChoiceError(Exception):
    pass


def find_chips() -> list[Chip]:
    """Those that VFIO exposes, and that the user has not left out."""
    root = Path(os.environ.get("TPUCHECK_SYSTEM_ROOT", "/"))
    chips: list[Chip] = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        with suppress(OSError):
            vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
            node = root / "dev/vfio" / (device / "iommu_group").readlink().name
            if vendor == GOOGLE and model in GENERATIONS and node.exists():
                chips.append(Chip(len(chips), GENERATIONS[model], node))
    return _chosen(chips) if chips else []


def _chosen(chips: list[Chip]) -> list[Chip]:
    """TorchTPU, too, puts the choice of devices before that of chips."""
    per_chip = chips[0].generation.devices_per_chip
    for name, group in (("TPU_VISIBLE_DEVICES", 1), ("TPU_VISIBLE_CHIPS", per_chip)):
        if text := os.environ.get(name, "").strip():
            wanted = {part.strip() for part in text.split(",")}
            offered = {str(chip.number // group) for chip in chips}
            if not wanted <= offered:
                last = chips[-1].number // group
                raise ChipChoiceError(f"{name} is {text!r}, and this machine has 0 to {last}.")
            return [chip for chip in chips if str(chip.number // group) in wanted]
    return chips
