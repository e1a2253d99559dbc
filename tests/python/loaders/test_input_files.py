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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"The ferry left\nbread\trise\n"),
        ("a.TXT", b"\xef\xbb\xbf\r\nThe ferry left  \r\n\r\nbread\trise"),
        ("a.txt", "The ferry left\rbread\trise".encode("utf-16")),
        ("a.json", ["The ferry left", ["bread", "rise"]]),
    ],
)
def test_texts_are_tokenised_however_they_were_saved(subject, tmp_path, name, content):
    ids = batch_from(subject, tmp_path / name, content).kwargs["input_ids"]
    assert [" ".join(WORDS[i] for i in row) for row in ids] == [
        "[CLS] The ferry left [SEP]",
        "[CLS] bread [SEP] rise [SEP]",
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", b"1", "must be one of .safetensors, .npz, .json, .txt"),
        ("absent.txt", None, "cannot read"),
        ("a.txt", b"\n \n", "holds no inputs"),
        ("a.txt", b"fine\ncaf\xe9", "line 2: this is not UTF-8"),
        ("a.txt", b"bread\n" * 257, "has 257 texts"),
        ("a.txt", b"bread " * 70, "not-applicable: text 1 has 72 tokens, and the model takes 64"),
        ("a.npz", b"\x80\x04.", "not an archive"),
        ("a.safetensors", b"cut short", "cannot read"),
        ("a.json", b"{", "line 1 column 2"),
        ("a.json", b'{"input_ids": [[1]], "input_ids": [[2]]}', "gives an argument twice"),
        ("a.json", IDS, "an object of arrays by argument name"),
        ("a.json", {"input_id": IDS}, "gives input_id, which the model does not take"),
        ("a.json", {"attention_mask": MASK}, "lacks the model's inputs"),
        ("a.json", {"input_ids": [[1, 2], [1]]}, "rows of equal length"),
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


def test_pickled_arrays_are_refused(subject, tmp_path):
    np.savez(tmp_path / "a.npz", input_ids=np.array([{}], dtype=object))
    assert "not an array of numbers" in problem(batch_from, subject, tmp_path / "a.npz")


def test_unnamed_arrays_fill_a_scripts_positional_arguments(tmp_path):
    source = "import torch\ndef build(): return torch.nn.ReLU(), (torch.ones(1, 2),)"
    (tmp_path / "model.py").write_text(source)
    script = load_path(tmp_path / "model.py", "script")
    np.savez(tmp_path / "a.npz", np.array([[-1, 2, 3]]))
    assert identical(run(script, file=str(tmp_path / "a.npz")), torch.tensor([[0.0, 2, 3]]))
    assert "no text tokenizer" in problem(batch_from, script, tmp_path / "a.txt", b"bread")
