"""Prints, as JSON, what this interpreter would import. It imports none of it, so it is quick."""

import importlib.util
import json
import site
import sys
import sysconfig
from pathlib import Path

MODULES = ("torch", "torch_tpu", "libtpu", "xla_plugins.xla_cpu_pjrt")


def installed_versions() -> dict[str, str]:
    """Folder names carry the version, at a tenth of the cost of importlib.metadata."""
    versions: dict[str, str] = {}
    for entry in sys.path:
        for record in sorted(Path(entry).glob("*.*-info")):
            name, _, rest = record.stem.partition("-")
            version = rest.partition("-")[0] or version_inside(record)
            versions.setdefault(name.lower().replace("_", "-").replace(".", "-"), version)
    return versions


def version_inside(record: Path) -> str:
    """`setup.py develop` leaves the version out of the folder's name."""
    from importlib.metadata import PathDistribution

    return PathDistribution(record).version or "unknown"


def folders_of(module: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(module)
    except ModuleNotFoundError:
        return []
    return list(spec.submodule_search_locations or []) if spec else []


def main() -> None:
    # This script's own folder says nothing about the environment.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    description = {
        "version": ".".join(map(str, sys.version_info[:3])),
        "executable": str(Path(sys.executable).resolve()),
        "installDir": sysconfig.get_path("purelib"),
        "siteDirs": [entry for entry in sys.path if entry in sites],
        "packageDirs": [entry for entry in sys.path if entry.endswith("-packages")],
        "versions": installed_versions(),
        "modules": {module: folders_of(module) for module in MODULES},
    }
    # On a line of its own, whatever a start-up hook printed before.
    print("\n" + json.dumps(description))


if __name__ == "__main__":
    main()
