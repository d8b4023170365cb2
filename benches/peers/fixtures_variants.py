"""Writes what transformers, Jinja and timm make of the tiny checkpoints after small changes to their files.

A change is [file, keys, value]. Without the value it removes the key, and without the keys the file.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import fixtures_families
import variant_cases
from fixtures import DATA, FOLDER, ROOT, VOCABULARY, configs, rounded
from variant_cases import CONFIG, SENTENCE, Case

OVERLAYS = ROOT / "fixtures/cases/models"
# Keys that the shared code of transformers reads from any config, with values that have an effect where any has.
SHARED_KEYS: dict[str, Any] = {
    "is_causal": None,
    "sliding_window": 5,
    "attention_chunk_size": 4,
    "is_decoder": True,
    "num_labels": 3,
}
SHARED_KEYS |= {
    "per_layer_config": {"1": {"rms_norm_eps": 0.5}},
    "layer_types": ["sliding_attention", "full_attention"],
}
# Without one of these, transformers would build a model of billions of parameters.
SIZE_KEYS = {"vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "text_config", "vision_config"}
SIZE_KEYS |= {"n_embd", "n_layer", "dim", "hidden_dim", "n_layers", "model_type", "architectures"}


def write_overlays() -> None:
    """Tokenizers as save_pretrained writes them, and one in the form of Llama 2's."""
    for name in ("gpt2", "bert", "roberta", "qwen2"):
        folder = OVERLAYS / f"saved-{name}"
        shutil.rmtree(folder, ignore_errors=True)
        hf.AutoTokenizer.from_pretrained(FOLDER / name).save_pretrained(folder)
        (folder / "tokenizer.json").write_text(json.dumps(json.loads((folder / "tokenizer.json").read_text())))
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", "<0x0A>", "▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>"]
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY - 8, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(DATA["clean_prose"], trainer)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    description = json.loads(tokenizer.to_str())
    description["added_tokens"] = description["added_tokens"][:3]
    folder = OVERLAYS / "sentence-pieces"
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer", "legacy": False}))


def is_causal(name: str) -> bool:
    return "bert" not in name and "reward" not in name


def make(case: Case, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(FOLDER / case["base"], folder)
    if "overlay" in case:
        shutil.copytree(OVERLAYS / case["overlay"], folder, dirs_exist_ok=True)
    for name, source in case.get("copies", {}).items():
        shutil.copy(FOLDER / source, folder / name)
    for name, *change in case["changes"]:
        path = folder / name
        if not change:
            path.unlink()
            continue
        values = inner = json.loads(path.read_text()) if path.exists() else {}
        *parents, last = change[0]
        for key in parents:
            inner = inner[key]
        if len(change) == 1:
            del inner[last]
        else:
            inner[last] = change[1]
        path.write_text(json.dumps(values))


def image_logits(folder: Path, name: str) -> list[float]:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    return rounded(model(transform(Image.open(ROOT / "fixtures/images" / name).convert("RGB"))[None]))


def outputs(case: Case, folder: Path) -> dict[str, Any]:
    make(case, folder)
    if "image" in case:
        return {"values": image_logits(folder, case["image"])}
    tokenizer, text = hf.AutoTokenizer.from_pretrained(folder), case.get("text", SENTENCE)
    if case.get("chat"):
        chat = [{"role": "user", "content": text}]
        return {"ids": tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False).input_ids}
    ids = tokenizer(text, return_tensors="pt").input_ids
    is_classifier = not is_causal(case["base"])
    model = fixtures_families.load(folder, causal=not is_classifier)
    logits = model(ids).logits[0]
    values = logits if is_classifier else logits[:-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum()
    found = {"values": rounded(values)} | ({} if case["row"] == "key" else {"ids": ids[0].tolist()})
    if case.get("greedy"):
        new = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, do_sample=False)
        found["greedy"] = new[0, ids.shape[1] :].tolist()
    return found


def another(key: str, value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 0.25 if isinstance(value, float) else value // 2 or 2
    return "relu" if "act" in key and value else None


def key_cases() -> Iterator[Case]:
    """Each key that transformers knows for an architecture, with another value, and each stored key left out."""
    further = fixtures_families.decoders_configs() | fixtures_families.classifiers_configs()
    for name, config in (configs() | further).items():
        changed = {key: another(key, value) for key, value in config.to_dict().items()}
        changed |= {alias: another(alias, getattr(config, alias)) for alias in config.attribute_map}
        changed |= SHARED_KEYS | {"is_causal": "bert" in name}
        changes = [[CONFIG, [key], value] for key, value in changed.items() if value is not None]
        stored = json.loads((FOLDER / name / CONFIG).read_text())
        changes += [[CONFIG, [key]] for key in stored if key not in SIZE_KEYS]
        for key, value in stored.get("text_config", {}).items():
            changes += [[CONFIG, ["text_config", key], other] for other in [another(key, value)] if other is not None]
        for change in changes:
            greedy = {"greedy": True} if is_causal(name) and change[1][0] in SHARED_KEYS else {}
            yield {"row": "key", "base": name, "changes": [change]} | greedy


def write_lines(name: str, rows: list[Any]) -> None:
    (FOLDER / name).write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


def main(folder: Path) -> None:
    write_overlays()
    cases = [case | outputs(case, folder) for case in variant_cases.CASES]
    for case in key_cases():
        try:
            cases.append(case | outputs(case, folder))
        except Exception:  # What transformers itself refuses has no result to agree with.
            continue
    write_lines("variants.jsonl", cases)
    tokenizer = hf.AutoTokenizer.from_pretrained(FOLDER / "qwen3")
    chat = [{"role": "user", "content": variant_cases.MESSAGE}]
    rendered = [tokenizer.apply_chat_template(chat, chat_template=t, tokenize=False) for t in variant_cases.TEMPLATES]
    write_lines(
        "templates.jsonl",
        [[variant_cases.MESSAGE, *row] for row in zip(variant_cases.TEMPLATES, rendered, strict=True)],
    )


if __name__ == "__main__":
    hf.logging.set_verbosity(hf.logging.CRITICAL)
    hf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        main(Path(scratch) / "model")
