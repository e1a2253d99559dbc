"""Faults of a generator that the real runtime does not have, planted beneath the recorder."""

import pytest
import torch
from tpucheck_runner.core.dispatch import OperatorWatch
from tpucheck_runner.reference.draw_audit import DrawAudit
from tpucheck_runner.reference.draws import Recorder, Replay


class Faulty(OperatorWatch):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.count = fault, 0

    def dispatch(self, op, args, kwargs):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        self.count += 1
        return self.fault(lambda: op(*args, **kwargs), self.count)


def healthy(draw, count):
    return draw()


def never_advances(draw, count):
    with torch.random.fork_rng([]):
        return draw()


def ignores_the_state(draw, count):
    draw()
    with torch.random.fork_rng([]):
        torch.manual_seed(7)
        return draw()


def has_hidden_state(draw, count):
    return draw().roll(count)


def replayed(model, fault):
    torch.manual_seed(0)
    with Faulty(fault), Recorder() as recorder:
        model()
    torch.manual_seed(1)
    audit = DrawAudit(recorder.draws)
    with Replay(recorder.draws, audit):
        return model(), audit


def two_draws():
    return torch.rand(256), torch.rand(256)


def one_draw_twice():
    torch.manual_seed(3)
    first = torch.rand(256)
    torch.manual_seed(3)
    return first, torch.rand(256)


@pytest.mark.parametrize("fault", [never_advances, ignores_the_state])
def test_numbers_that_come_again_unasked_are_implausible(fault):
    assert replayed(two_draws, fault)[1].implausible() == ["aten::rand"]


def test_the_reference_repeats_a_draw_that_the_device_does_not():
    (first, second), audit = replayed(one_draw_twice, has_hidden_state)
    assert torch.equal(first, second)
    assert [(each["op"], each["rewound"]) for each in audit.unrepeated] == [("aten::rand", "both")]


@pytest.mark.parametrize(
    "model",
    [
        two_draws,
        one_draw_twice,
        lambda: [torch.randint(2, ()) for _ in range(40)],
        lambda: [torch.bernoulli(torch.eye(32)) for _ in range(2)],
        lambda: [torch.rand(0) for _ in range(2)],
    ],
)
def test_an_honest_generator_is_not_accused(model):
    _, audit = replayed(model, healthy)
    assert (audit.implausible(), audit.unrepeated) == ([], [])
