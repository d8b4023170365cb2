"""Llama checkpoints of real shapes, with random weights in bf16 and SmolLM2's tokenizer.

shapes.py FOLDER NAME...
"""

import os
import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import LlamaConfig, LlamaForCausalLM

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEYS = [
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
]
# Those of Qwen2.5-0.5B, Llama 3.2 1B and Llama 3.1 8B.
SHAPES = {
    "tiny": [256, 512, 3, 4, 2, 49_152],
    "0.5B": [896, 4864, 24, 14, 2, 151_936],
    "1B": [2048, 8192, 16, 32, 8, 128_256],
    "8B": [4096, 14_336, 32, 32, 8, 128_256],
}


def write(folder: Path, sizes: list[int], is_tied: bool) -> None:
    # With no end token, decoding always takes as many steps.
    settings = dict(zip(KEYS, sizes, strict=True)) | {"tie_word_embeddings": is_tied, "eos_token_id": None}
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig.from_dict(settings)).to(torch.bfloat16)
    model.to_empty(device=os.environ.get("PEER_DEVICE", "cpu")).tie_weights()
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(
                torch.randn(weight.shape, device=weight.device) * 0.02 if weight.ndim == 2 else torch.ones(weight.shape)
            )
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(hf_hub_download(TOKENIZER, name), folder / name)


if __name__ == "__main__":
    for shape in sys.argv[2:]:
        write(Path(sys.argv[1]) / shape, SHAPES[shape], is_tied=shape != "8B")
