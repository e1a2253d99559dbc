import inspect

import pytest
import torch
from tiny_models import identical, load_path, problem, run, same_weights
from tpucheck_runner.core.subject import InputRequest

HEADER = "import random, numpy, torch\nfrom torch import nn\n"
MASKED = """
class Masked(nn.Module):
    def forward(self, x, attention_mask):
        return x.mul_(2) * attention_mask

def build():
    return Masked(), {"x": torch.ones(2, 3), "attention_mask": torch.tensor(%s)}
"""


def script(folder, body, name="model.py", **options):
    (folder / name).write_text(HEADER + body)
    return load_path(folder / name, "script", **options)


def test_every_generator_is_seeded_before_build(tmp_path):
    body = """
def build():
    scale = random.random() + numpy.random.rand()
    return nn.Sequential(nn.LazyLinear(5), nn.Dropout()), (scale * torch.randn(2, 3),)
"""
    first, second = script(tmp_path, body), script(tmp_path, body)
    assert same_weights(first, second)
    assert identical(run(first), run(second))
    assert not same_weights(first, script(tmp_path, body, seed=1))


def test_uninitialised_memory_is_nan_on_every_load(tmp_path):
    body = """
def build():
    module = nn.Identity()
    module.register_buffer("table", torch.empty(300))
    return module, (torch.ones(1),)
"""
    assert script(tmp_path, body).module.table.isnan().all()
    assert not torch.are_deterministic_algorithms_enabled()


def test_weights_and_inputs_become_float32(tmp_path):
    body = "def build(): return nn.Linear(3, 4).bfloat16(), (torch.ones(2, 3).bfloat16(),)"
    subject = script(tmp_path, body)
    assert run(subject).dtype == torch.float32
    assert subject.checkpoint_dtype == "bfloat16"


def test_a_script_imports_its_neighbours_and_dynamo_traces_it(tmp_path):
    (tmp_path / "neighbour_of_model.py").write_text("SCALE = 3")
    body = """
import neighbour_of_model
class Scaled(nn.Module):
    def forward(self, x):
        return x * neighbour_of_model.SCALE
def build(): return Scaled(), (torch.ones(2),)
"""
    module = script(tmp_path, body, name="torch.v2.py").module
    assert torch.compile(module, backend="eager", fullgraph=True)(torch.ones(1)).item() == 3
    assert "SCALE" in inspect.getsource(module.forward)
    assert not (tmp_path / "__pycache__").exists()


def test_a_binary_mask_marks_padding_and_inputs_are_never_shared(tmp_path):
    subject = script(tmp_path, MASKED % "[[1, 1, 1], [1, 1, 0]]")
    [mask] = subject.make_batch(InputRequest()).padding_masks
    assert mask.tolist() == [[True] * 3, [True, True, False]]
    assert identical(run(subject).clone(), run(subject))
    assert problem(run, subject, batch=3).startswith("not-applicable")


@pytest.mark.parametrize("mask", ["[[0., 0., -1e9]] * 2", "[[0, 0, 0]] * 2", "[[1, 1, 1]] * 2"])
def test_other_masks_hide_no_position(tmp_path, mask):
    assert script(tmp_path, MASKED % mask).make_batch(InputRequest()).padding_masks == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x = 1", "load: model.py must define a function build()"),
        ("def build(:", "SyntaxError"),
        ("import absent_package", "model.py, line 3: ModuleNotFoundError"),
        ("def build():\n  raise ValueError('a\\nb')", "model.py, line 4: ValueError: a b"),
        ("raise SystemExit(0)", "line 3: SystemExit"),
        ("def build(size): pass", "missing 1 required positional argument: 'size'"),
        ("def build(): return nn.ReLU()", "must return (module, inputs), but returned ReLU"),
        ("def build(): return nn.ReLU, ()", "not the class ReLU"),
        ("def build(): return nn.Module(), ()", "has no forward()"),
        ("def build(): return nn.ReLU(), 3", "inputs: build() in model.py must return inputs as"),
        ("def build(): return nn.ReLU(), {'x': 1}", "do not fit ReLU.forward()"),
        ("def build(): return nn.Linear(1, 1, device='meta'), (1,)", "weight is on meta"),
    ],
)
def test_a_wrong_script_gets_one_line_that_names_the_cause(tmp_path, body, expected):
    assert expected in problem(script, tmp_path, body)
