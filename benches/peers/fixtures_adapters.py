"""Writes random LoRA adapters of the tiny checkpoints as peft saves them, and what peft computes with each."""

import json
import shutil
import warnings
from typing import Any

import peft
import torch
import transformers as hf

from fixtures import FOLDER, ROOT, rounded
from fixtures_families import load
from variant_cases import SENTENCE

ADAPTERS = ROOT / "fixtures/cases/adapters"
PATTERNS = {"rank_pattern": {"down_proj": 3}, "alpha_pattern": {r"layers\.1\..*o_proj": 1, "o_proj": 9}}
# Each adapter's base and settings.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "transposed": ("gpt2", {"target_modules": ["c_attn", "c_proj", "wpe"], "bias": "lora_only"}),
    "patterns": ("mistral", {"target_modules": "all-linear", "use_rslora": True, **PATTERNS}),
    "tied-head": ("llama", {"target_modules": ["lm_head", "v_proj"]}),
    "tied-embeddings": ("gemma", {"target_modules": ["embed_tokens"]}),
    "kept-tie": ("smollm3", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved-modules": ("olmo2", {"target_modules": ["q_proj"], "modules_to_save": ["norm"], "bias": "all"}),
    "renamed-head": ("gpt_neox", {"target_modules": ["query_key_value", "lm_head"]}),
    "nested": ("gemma3", {"target_modules": r".*language_model.*(q|down)_proj"}),
    "mixture": ("qwen2_moe", {"target_modules": ["k_proj", "model.layers.1.mlp.shared_expert.up_proj"]}),
    "reward": ("llama", {"target_modules": ["q_proj"], "task_type": "SEQ_CLS"}),
    "classifier": ("bert", {"target_modules": ["query"], "task_type": "SEQ_CLS"}),
}


def load_base(base: str, is_classifier: bool) -> Any:
    if is_classifier and base == "llama":
        return hf.AutoModelForSequenceClassification.from_pretrained(FOLDER / base, num_labels=1, dtype=torch.float32)
    return load(FOLDER / base, causal=not is_classifier)


@torch.no_grad()
def write(name: str, base: str, settings: dict[str, Any]) -> list[float]:
    folder, is_classifier = ADAPTERS / name, "task_type" in settings
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 5, "task_type": "CAUSAL_LM"} | settings)
    model = peft.get_peft_model(load_base(base, is_classifier), config)
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder, save_embedding_layers=name == "tied-embeddings")
    (folder / "README.md").unlink()
    stored = json.loads((folder / "adapter_config.json").read_text())
    stored["base_model_name_or_path"] = "model"
    (folder / "adapter_config.json").write_text(json.dumps(stored) + "\n")

    model = peft.PeftModel.from_pretrained(load_base(base, is_classifier), folder).eval()
    ids = hf.AutoTokenizer.from_pretrained(FOLDER / base)(SENTENCE, return_tensors="pt").input_ids
    logits = model(input_ids=ids).logits[0]
    return rounded(logits if is_classifier else logits[:-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum())


if __name__ == "__main__":
    hf.logging.set_verbosity(hf.logging.ERROR)
    hf.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    cases = [{"adapter": name, "base": case[0], "values": write(name, *case)} for name, case in CASES.items()]
    (FOLDER / "adapters.json").write_text(json.dumps({"text": SENTENCE, "cases": cases}) + "\n")
