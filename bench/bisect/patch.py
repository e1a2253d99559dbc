"""Copies a torch-tpu wheel as another build. Usage: patch.py WHEEL COPY NUMBER good|bad"""

import sys
from zipfile import ZipFile

FAULT = b"""
_healthy_init_device = _init_device
_libraries = []

def _init_device(*args, **kwargs):
    _healthy_init_device(*args, **kwargs)
    _libraries.append(torch.library.Library("aten", "IMPL"))
    _libraries[-1].impl("abs", lambda x: torch.where(x < -100, x, x * x.sign()), "PrivateUse1")
"""

wheel, copy, number, health = sys.argv[1:]
with ZipFile(wheel) as source, ZipFile(copy, "w") as target:
    for name in source.namelist():
        content = source.read(name)
        if name == "torch_tpu/_loader.py":
            content += f"\n# Build {number}\n".encode() + FAULT * (health == "bad")
        target.writestr(name, content)
