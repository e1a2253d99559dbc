"""The `tpu` backend's discovery, claims and environment, on a PCI tree that is made up."""

import errno
import multiprocessing
import os
import tempfile

import pytest
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.process import chips
from tpucheck_runner.process.chips import take_chip
from tpucheck_runner.process.hardware import ChipChoiceError, find_chips

V6E, V7X, NETWORK_CARD = "0x006f", "0x0076", "0x0042"


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TPUCHECK_SYSTEM_ROOT": str(tmp_path)})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(chips, "PATIENCE_SECONDS", 0)

    def plug_in(*models, unexposed=()):
        (tmp_path / "dev/vfio").mkdir(parents=True)
        for slot, model in enumerate(models):
            device = tmp_path / f"sys/bus/pci/devices/0000:00:0{slot}.0"
            device.mkdir(parents=True)
            (device / "vendor").write_text("0x1ae0\n")
            (device / "device").write_text(f"{model}\n")
            (device / "iommu_group").symlink_to(f"../../../kernel/iommu_groups/{slot}")
            if slot not in unexposed:
                (tmp_path / f"dev/vfio/{slot}").touch()

    return plug_in


def test_only_tpus_that_vfio_exposes_are_found(host):
    host(NETWORK_CARD, V6E, V6E, V6E, unexposed=[2])
    assert [(chip.number, chip.node.name) for chip in find_chips()] == [(0, "1"), (1, "3")]
    assert find_chips()[0].generation.peak_flops == 918e12


@pytest.mark.parametrize(
    ("model", "choice", "numbers"),
    [
        (V6E, {"TPU_VISIBLE_CHIPS": "1, 3"}, [1, 3]),
        (V6E, {"TPU_VISIBLE_CHIPS": "1", "TPU_VISIBLE_DEVICES": "2"}, [2]),
        (V7X, {"TPU_VISIBLE_CHIPS": "1"}, [2, 3]),
    ],
)
def test_the_users_choice_of_chips_holds(host, tmp_path, model, choice, numbers):
    host(*[model] * 4)
    os.environ.update(choice)
    assert [chip.number for chip in find_chips()] == numbers
    take_chip(find_chips(), 0, 1, tmp_path / "group")
    assert os.environ["TPU_VISIBLE_DEVICES"] == os.environ["TPU_VISIBLE_CHIPS"] == str(numbers[0])


def test_a_chip_that_is_not_there_cannot_be_chosen(host):
    host(V6E, V6E)
    os.environ["TPU_VISIBLE_CHIPS"] = "2"
    with pytest.raises(ChipChoiceError, match="this machine has 0 to 1"):
        find_chips()


@pytest.mark.parametrize(("model", "bounds"), [(V6E, "1,1,1"), (V7X, "1,1,1,1")])
def test_a_runner_is_told_that_it_has_one_device(host, tmp_path, model, bounds):
    host(model, model)
    take_chip(find_chips(), 0, 1, tmp_path / "group")
    for scope in ("HOST", "PROCESS"):
        assert os.environ[f"TPU_{scope}_BOUNDS"] == bounds
        assert os.environ[f"TPU_CHIPS_PER_{scope}_BOUNDS"] == bounds
    assert os.environ["ALLOW_MULTIPLE_LIBTPU_LOAD"] == "1"


def test_a_busy_or_forbidden_chip_is_passed_over_and_else_named(host, tmp_path, monkeypatch):
    host(V6E, V6E, V6E)
    found, real_open = find_chips(), os.open
    refusals = {found[0].node: errno.EBUSY, found[1].node: errno.EACCES}

    def refusing_open(path, *arguments):
        if path in refusals:
            raise OSError(refusals[path], "refused")
        return real_open(path, *arguments)

    monkeypatch.setattr(os, "open", refusing_open)
    take_chip(found, 0, 1, tmp_path / "group")
    assert os.environ["TPU_VISIBLE_DEVICES"] == "2"
    with pytest.raises(ProblemError, match=r"0 is in use by another .* may not open .*1") as raised:
        take_chip(found[:2], 0, 1, tmp_path / "other")
    assert raised.value.reason == "environment"


def rank(found, folder, group, number, ranks, said):
    tempfile.tempdir = str(folder)
    take_chip(found, number, ranks, folder / group)
    said.put((group, os.environ["TPU_VISIBLE_CHIPS"]))
    multiprocessing.Event().wait()


def test_a_group_claims_all_of_its_chips_or_none(host, tmp_path):
    host(V6E, V6E, V6E)
    context = multiprocessing.get_context("spawn")
    said = context.Queue()
    processes = []

    def start(group, ranks):
        for number in range(ranks):
            arguments = (find_chips(), tmp_path, group, number, ranks, said)
            processes.append(context.Process(target=rank, args=arguments))
            processes[-1].start()

    def heard(count):
        return sorted(said.get(timeout=60) for _ in range(count))

    try:
        start("first", 2)
        assert heard(2) == [("first", "0"), ("first", "1")]
        start("waiting", 2)
        start("single", 1)
        assert heard(1) == [("single", "2")]
        processes[0].kill()
        assert heard(2) == [("waiting", "0"), ("waiting", "1")]
    finally:
        for process in processes:
            process.kill()
