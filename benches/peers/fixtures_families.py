"""Writes the tiny checkpoints of the further decoder families and of the reward models, and what transformers computes.

Each config switches on what sets its family apart, with values that are small enough to matter in so short a text.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from fixtures import CORPUS, DECODER, ENCODER, FOLDER, VOCABULARY, expected, randomize

# A whole exchange ends in the end token, which the Llama reward model also has as its pad.
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}<{{ message.role }}>{{ message.content.strip() }}{{ eos_token }}{% endfor %}
{%- if add_generation_prompt %}<assistant>{% endif %}"""
PLAIN = DECODER | {"pad_token_id": None}
GEMMA = PLAIN | {"head_dim": 8}
WINDOWED = GEMMA | {"sliding_window": 8, "query_pre_attn_scalar": 3}
GEMMA3: dict[str, Any] = WINDOWED | {
    "sliding_window_pattern": 2,
    "attn_logit_softcapping": 1.5,
    "final_logit_softcapping": 4.0,
}
GEMMA3 |= {"rope_theta": 300.0, "rope_local_base_freq": 20.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION |= {"image_size": 4, "patch_size": 2}
GRANITE = PLAIN | {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "attention_multiplier": 0.3}
GRANITE |= {"logits_scaling": 2.5, "attention_bias": True}
QWEN_MOE = PLAIN | {"moe_intermediate_size": 8, "num_experts": 5, "num_experts_per_tok": 2}
QWEN_MOE |= {"use_sliding_window": True, "sliding_window": 8}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.1, 1.7], "long_factor": [3.0, 9.0], "rope_theta": 100.0}
IN_16_BITS = {"gpt_neox": torch.float16} | dict.fromkeys(["gemma", "gemma3", "granitemoe", "mixtral"], torch.bfloat16)


def decoders_configs() -> dict[str, Any]:
    neox = {key: value for key, value in PLAIN.items() if key != "num_key_value_heads"} | {"num_attention_heads": 2}
    phi3 = PLAIN | {"num_attention_heads": 2, "num_key_value_heads": 1, "partial_rotary_factor": 0.5}
    phi3 |= {"max_position_embeddings": 640, "original_max_position_embeddings": 160, "sliding_window": 8}
    smollm3 = PLAIN | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 8}
    return {
        "gpt_neox": hf.GPTNeoXConfig(**neox, rotary_pct=0.5, rotary_emb_base=100),
        "gemma": hf.GemmaConfig(**GEMMA),
        "gemma2": hf.Gemma2Config(**WINDOWED, attn_logit_softcapping=1.5, final_logit_softcapping=4.0),
        "gemma3_text": hf.Gemma3TextConfig(**GEMMA3 | {"final_logit_softcapping": None}, attention_bias=True),
        "gemma3": hf.Gemma3Config(text_config=GEMMA3, vision_config=VISION, mm_tokens_per_image=1),
        "phi3": hf.Phi3Config(**phi3, rope_parameters=LONGROPE),
        "olmo2": hf.Olmo2Config(**PLAIN, attention_bias=True),
        "granite": hf.GraniteConfig(**GRANITE, mlp_bias=True),
        "smollm3": hf.SmolLM3Config(**smollm3, attention_bias=True, mlp_bias=True),
        "mixtral": hf.MixtralConfig(**PLAIN, num_local_experts=4, sliding_window=8),
        "qwen2_moe": hf.Qwen2MoeConfig(**QWEN_MOE, shared_expert_intermediate_size=12, decoder_sparse_step=2),
        "qwen3_moe": hf.Qwen3MoeConfig(**QWEN_MOE, norm_topk_prob=True),
        "granitemoe": hf.GraniteMoeConfig(**GRANITE, num_local_experts=4, tie_word_embeddings=True),
    }


def classifiers_configs() -> dict[str, Any]:
    gpt2 = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 96}
    return {
        "xlm-roberta": hf.XLMRobertaConfig(**ENCODER, type_vocab_size=2, pad_token_id=1),
        "llama-reward": hf.LlamaConfig(**DECODER, pad_token_id=0, num_labels=1),
        "gpt2-reward": hf.GPT2Config(**gpt2, bos_token_id=0, eos_token_id=0, num_labels=2),
    }


def byte_pairs(folder: Path, is_whole: bool) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special, alphabet = ["<|endoftext|>", "<s>", "<|padding|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    if not is_whole:
        tokenizer.model.save(str(folder))
        return {}
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|endoftext|>"}


def gemma_pieces(folder: Path) -> dict[str, Any]:
    """The stored normalizer and pre-tokenizer are not Gemma's, so only its class gives the right tokens."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<eos>", "<bos>", "<pad>", "<unk>", "<mask>", "<0x0A>"]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    description = json.loads(tokenizer.to_str())
    description["added_tokens"] = description["added_tokens"][:5]
    (folder / "tokenizer.json").write_text(json.dumps(description))
    return {"tokenizer_class": "GemmaTokenizer"}


def unigrams(folder: Path) -> dict[str, Any]:
    """Likewise: XLM-RoBERTa's class does not lower the case."""
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer = trainers.UnigramTrainer(
        vocab_size=VOCABULARY, special_tokens=special, unk_token="<unk>", show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return {}


def write_tokenizer(name: str, folder: Path) -> None:
    if name == "xlm-roberta":
        settings = unigrams(folder)
    elif name.startswith("gemma"):
        settings = gemma_pieces(folder)
    else:
        settings = byte_pairs(folder, is_whole=name not in ("gpt_neox", "qwen2_moe", "gpt2-reward"))
    if name in ("gemma2", "granitemoe", "llama-reward"):
        settings["chat_template"] = TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@torch.no_grad()
def write_gradients(name: str, model: Any) -> None:
    """The gradients that `expected` left. They are saved as weights would be, which gives them their stored names."""
    for weight in model.parameters():
        weight.copy_(0 if weight.grad is None else weight.grad)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(scratch)
        gradients = load_file(Path(scratch, "model.safetensors"))
        of_text = {key: values for key, values in gradients.items() if "vision" not in key and "modal" not in key}
        save_file(of_text, FOLDER / f"{name}.gradients.safetensors")


def load(folder: Path | str, causal: bool = True) -> Any:
    """With any other attention than `eager`, Gemma 2 loses the cap on its scores."""
    kind = hf.AutoModelForCausalLM if causal else hf.AutoModelForSequenceClassification
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def write(name: str, config: Any, causal: bool) -> None:
    folder = FOLDER / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    model = (hf.AutoModelForCausalLM if causal else hf.AutoModelForSequenceClassification).from_config(config)
    randomize(model)
    model.to(IN_16_BITS.get(name, torch.float32)).save_pretrained(folder)
    write_tokenizer(name, folder)
    model = load(folder, causal)
    values = expected(model, hf.AutoTokenizer.from_pretrained(folder), causal)
    (FOLDER / f"{name}.json").write_text(json.dumps(values) + "\n")
    if causal:
        write_gradients(name, model)


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    for fixture in decoders_configs().items():
        write(*fixture, causal=True)
    for fixture in classifiers_configs().items():
        write(*fixture, causal=False)
