"""A transformers checkpoint, with the head that it was saved with."""

import torch
import transformers as T

from tpucheck_runner.feeding.masks import padding_masks
from tpucheck_runner.feeding.prose import passage
from tpucheck_runner.feeding.signals import sounds
from tpucheck_runner.loading.checkpoint import Checkpoint
from tpucheck_runner.subject import Batch, InputRequest, LoadRequest, Subject


def load_transformers(checkpoint: Checkpoint, request: LoadRequest) -> Subject:
    folder = checkpoint.folder
    config = T.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.use_cache = False
    cls = getattr(T, config.architectures[0]) if config.architectures else T.AutoModel
    module, info = cls.from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True
    )
    processor = T.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    tokenizer = getattr(processor, "tokenizer", processor)
    audio = module.main_input_name == "input_features"

    def make_batch(inputs: InputRequest) -> Batch:
        rows, length = inputs.batch or 2, inputs.length or 32
        texts = [passage(inputs.seed + 5 * row, length) for row in range(rows)]
        ids = torch.tensor(tokenizer(texts, truncation=True, max_length=length)["input_ids"])
        mask = torch.ones_like(ids)
        mask[1:, length * 3 // 4 :] = 0
        kwargs = {"input_ids": ids, "attention_mask": mask}
        if audio:
            waves = sounds(torch.Generator().manual_seed(inputs.seed), rows, 16000, 16000)
            kwargs = dict(processor(list(waves.numpy()), sampling_rate=16000, return_tensors="pt"))
        if config.is_encoder_decoder:
            kwargs["decoder_input_ids"] = ids[:, : length // 2].clone()
        return Batch(kwargs=kwargs, padding_masks=padding_masks(kwargs))

    return Subject(
        module=module,
        make_batch=make_batch,
        architecture=type(module).__name__,
        library="transformers",
        modality="audio" if audio else "text",
        has_length=True,
        missing_weights=sorted(info["missing_keys"]),
        unused_weights=sorted(info["unexpected_keys"]),
    )
