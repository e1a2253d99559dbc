import multiprocessing
import os
import tempfile

from tpucheck_runner.process.chips import take_chip

CHIPS = 3


def rank(folder, group, number, ranks, said):
    tempfile.tempdir = str(folder)
    take_chip(CHIPS, number, ranks, folder / group)
    said.put((group, os.environ["TPU_VISIBLE_CHIPS"]))
    multiprocessing.Event().wait()


def test_a_group_claims_all_of_its_chips_or_none(tmp_path):
    context = multiprocessing.get_context("spawn")
    said = context.Queue()
    processes = []

    def start(group, ranks):
        for number in range(ranks):
            arguments = (tmp_path, group, number, ranks, said)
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
