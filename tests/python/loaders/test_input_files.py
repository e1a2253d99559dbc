import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tiny_models import WORDS, bert, identical, load_path, problem, run, save
from tpucheck_runner.core.subject import InputRequest
from tpucheck_runner.inputs.masks import padding_masks

IDS = [[2, 9, 8, 3], [2, 7, 3, 0]]
MASK = [[1, 1, 1, 1], [1, 1, 1, 0]]


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return load_path(save(bert("BertForMaskedLM"), tmp_path_factory.mktemp("bert")))


def batch_from(subject, file, content=None):
    if content is not None:
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return subject.make_batch(InputRequest(file=str(file)))


def test_every_tensor_format_gives_the_same_batch(subject, tmp_path):
    given = {"input_ids": IDS, "attention_mask": MASK, "labels": IDS}
    (tmp_path / "a.json").write_text(json.dumps(given), "utf-16")
    np.savez(tmp_path / "a.npz", **{k: np.array(v, ">i4") for k, v in given.items()})
    save_file({k: torch.tensor(v).float() for k, v in given.items()}, tmp_path / "a.safetensors")
    for file in tmp_path.iterdir():
        batch = batch_from(subject, file)
        assert identical(batch.kwargs["input_ids"], torch.tensor(IDS))
        assert batch.padding_masks[0].tolist() == MASK
        assert batch.targets["labels"].tolist() == IDS


def from_texts(subject, *texts):
    return subject.make_batch(InputRequest(file="a.txt", texts=list(texts)))


def test_texts_and_pairs_are_tokenised(subject):
    assert "has 72 tokens, and the model takes 64" in problem(from_texts, subject, ["bread " * 70])
    ids = from_texts(subject, ["The ferry left"], ["bread", "rise"]).kwargs["input_ids"]
    assert [" ".join(WORDS[i] for i in row) for row in ids] == [
        "[CLS] The ferry left [SEP]",
        "[CLS] bread [SEP] rise [SEP]",
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.json", {"input_id": IDS}, "gives input_id, which the model does not take"),
        ("a.json", {"attention_mask": MASK}, "lacks the model's inputs"),
        ("a.json", {"input_ids": [[]]}, "is empty"),
        ("a.json", {"input_ids": [1, 2]}, "takes 2 dimensions"),
        ("a.json", {"input_ids": [[1.5]]}, "whole numbers"),
        ("a.json", {"input_ids": [[9999]]}, "holds 9999"),
        ("a.json", {"input_ids": IDS, "attention_mask": [[1]]}, "its mask has [1, 1]"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_file_gets_one_line_that_names_the_cause(
    subject, tmp_path, name, content, expected
):
    assert expected in problem(batch_from, subject, tmp_path / name, content)


def test_the_encoders_mask_never_hides_a_decoder_of_the_same_length():
    kwargs = {"attention_mask": torch.tensor(MASK), "decoder_input_ids": torch.tensor(IDS)}
    assert padding_masks(kwargs) == []
    assert len(padding_masks(kwargs | {"decoder_input_ids": torch.tensor(IDS)[:, :2]})) == 1


def test_unnamed_arrays_fill_a_scripts_positional_arguments(tmp_path):
    source = "import torch\ndef build(): return torch.nn.ReLU(), (torch.ones(1, 2),)"
    (tmp_path / "model.py").write_text(source)
    script = load_path(tmp_path / "model.py", "script")
    np.savez(tmp_path / "a.npz", np.array([[-1, 2, 3]]))
    assert identical(run(script, file=str(tmp_path / "a.npz")), torch.tensor([[0.0, 2, 3]]))
    assert "no text tokenizer" in problem(from_texts, script, ["bread"])
