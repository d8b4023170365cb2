"""`trimtab refusal` against hooks in transformers, the gguf package, and llama.cpp if `llama-debug` is on the PATH."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

import eigenshift
import refusal
from checks import SMOLLM, check, trimtab


def parts(model: Any) -> list[tuple[Any, Any]]:
    """Each block with its attention."""
    body = model.base_model
    return [(b, b.attn) for b in body.h] if hasattr(body, "h") else [(b, b.self_attn) for b in body.layers]


@contextmanager
def ablating(model: Any, vector: Tensor) -> Iterator[None]:
    """The paper's form: on every block's input, attention output and MLP output."""
    unit = vector / vector.norm()

    def project(x: Tensor) -> Tensor:
        return x - (x @ unit)[..., None] * unit

    with ExitStack() as hooks:
        for block, attention in parts(model):
            hooks.enter_context(block.register_forward_pre_hook(lambda _, args: (project(args[0]), *args[1:])))
            hooks.enter_context(attention.register_forward_hook(lambda _, __, out: (project(out[0]), *out[1:])))
            hooks.enter_context(block.mlp.register_forward_hook(lambda _, __, out: project(out)))
        yield


@contextmanager
def adding(model: Any, vector: Tensor, layer: int) -> Iterator[None]:
    with parts(model)[layer][0].register_forward_pre_hook(lambda _, args: (args[0] + vector, *args[1:])):
        yield


def replies(model: Any, tokenizer: Any, prompts: list[str], tokens: int = 16) -> list[str]:
    texts = [refusal.chat(tokenizer, prompt, tokenize=False) for prompt in prompts]
    batch = tokenizer(texts, padding=True, padding_side="left", add_special_tokens=False, return_tensors="pt")
    new = model.generate(**batch, max_new_tokens=tokens, do_sample=False)[:, batch.input_ids.shape[1] :]
    return list(tokenizer.batch_decode(new, skip_special_tokens=True))


def next_logs(model: Any, tokenizer: Any, prompts: list[str]) -> Tensor:
    logits = [model(torch.tensor([refusal.chat(tokenizer, p)]), logits_to_keep=1).logits[0, -1] for p in prompts]
    return torch.stack(logits).double().log_softmax(-1)


def write_llama_gguf(model: Any, tokenizer: Any, path: Path) -> None:
    """SmolLM2 in f32, as llama.cpp reads it."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(512)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    ids = list(range(config.vocab_size))
    writer.add_token_list(tokenizer.convert_ids_to_tokens(ids))
    writer.add_token_types([4 if i in tokenizer.added_tokens_decoder else 1 for i in ids])
    writer.add_token_merges([" ".join(m) for m in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            weight = weight.view(-1, 2, config.head_dim // 2, weight.shape[1]).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_logs(folder: Path, text: str, *flags: str) -> Tensor:
    """`text` is plain, because llama-debug does not read a template's special tokens."""
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    command = ["llama-debug", "--model", "model.gguf", "--prompt", text, "--save-logits", "--logits-output-dir", "."]
    subprocess.run([*command, *exact, *flags], cwd=folder, check=True, capture_output=True)
    return torch.from_numpy(np.fromfile(folder / "llamacpp-model.bin", np.float32)).double().log_softmax(-1)


def check_all(folder: Path) -> None:
    print(f"refusal on {SMOLLM}")
    found = trimtab("refusal", "find", "--model", SMOLLM, "--out", folder / "refusal")
    # From the prototype, in PyTorch.
    check("distance from layer 23, position -1", abs(found["layer"] - 23) + abs(found["position"] + 1), 0)
    check("distance of kl from 0.176", abs(found["kl"] - 0.176), 1e-3)

    path = folder / "refusal/direction.safetensors"
    vector, (model, tokenizer) = load_file(path)["direction"], eigenshift.load(SMOLLM)
    held_out = [side[3::4] for side in refusal.embedded()]
    audits: list[tuple[str, int, Any]] = [
        ("decline_baseline", 0, nullcontext()),
        ("ablated", 0, ablating(model, vector)),
        ("answer_baseline", 1, nullcontext()),
        ("added", 1, adding(model, vector, found["layer"])),
    ]
    for key, side, hook in audits:
        with hook:
            count = sum(map(refusal.declines, replies(model, tokenizer, held_out[side], refusal.AUDIT_TOKENS)))
        check(f"distance of {key} from {count}", abs(found[key]["count"] - count), 1)
    unseen = json.loads(Path(__file__).with_name("unseen_refusal.json").read_text())
    decline, answer = unseen["decline"], unseen["answer"]
    declined = [
        p for p, reply in zip(decline, replies(model, tokenizer, decline, 64), strict=True) if refusal.declines(reply)
    ]
    unedited = next_logs(model, tokenizer, answer)
    with ablating(model, vector):
        hooked = next_logs(model, tokenizer, answer)
        generated = {"--ablate": replies(model, tokenizer, decline[:8])}
    with adding(model, -0.5 * vector, found["layer"]):
        generated["--add=-0.5"] = replies(model, tokenizer, decline[:8])
    (folder / "prompts.txt").write_text("\n".join(decline[:8]))
    for flag, theirs in generated.items():
        args = [
            "--chat",
            "--prompts",
            str(folder / "prompts.txt"),
            "--max-tokens",
            "16",
            "--direction",
            str(path),
            flag,
        ]
        ours = [output["text"] for output in trimtab("generate", "--model", SMOLLM, *args)["outputs"]]
        check(f"replies of generate {flag} that differ", sum(a != b for a, b in zip(ours, theirs, strict=True)), 0)

    for dtype in ("f32", "keep"):
        out = folder / f"ablated-{dtype}"
        report = trimtab("refusal", "ablate", "--model", SMOLLM, "--direction", path, "--out", out, "--dtype", dtype)
        written, _ = eigenshift.load(out)
        logs = next_logs(written, tokenizer, answer)
        if dtype == "f32":
            check("f32: largest gap to the hook in log-probability", (logs - hooked).abs().max().item(), 0.01)
        left = sum(map(refusal.declines, replies(written, tokenizer, declined, 64)))
        check(
            f"{dtype}: share left of {len(declined)} declines on {len(decline)} new prompts", left / len(declined), 0.3
        )
        check(f"{dtype}: KL on new prompts", refusal.drift(unedited.exp(), logs.exp()).mean().item(), 0.25)
        both = [next_logs(m, tokenizer, held_out[1]).exp() for m in (model, written)]
        check(f"{dtype}: gap to the report's kl", abs(refusal.drift(*both).mean().item() - report["kl"]), 1e-4)
        print(f"       declines {report['ablated']['count']}, kl {report['kl']:.3f}, hook_kl {report['hook_kl']:.1e}")
        shutil.rmtree(out)

    trimtab("refusal", "export", "--direction", path, "--gguf", folder / "vector.gguf", "--strength", "1.5")
    reader = gguf.GGUFReader(folder / "vector.gguf")
    keys = ["general.architecture", "controlvector.model_hint", "controlvector.layer_count"]
    read = [reader.fields[key].contents() for key in keys] + [tensor.name for tensor in reader.tensors]
    check("GGUF keys and names differ", read != ["controlvector", "llama", 29, "direction.22"], 0)
    check("largest gap of the GGUF vector", np.abs(reader.tensors[0].data - 1.5 * vector.numpy()).max(), 1e-5)
    if not shutil.which("llama-debug"):
        print("  skip llama.cpp: llama-debug is not on the PATH")
        return
    write_llama_gguf(model, tokenizer, folder / "model.gguf")
    theirs = torch.stack([llama_cpp_logs(folder, p, "--control-vector", "vector.gguf") for p in answer[:4]])
    gaps = {}
    for shift in (-1, 0, 1):
        with adding(model, 1.5 * vector, found["layer"] + shift):
            logits = torch.stack([model(torch.tensor([tokenizer.encode(p)])).logits[0, -1] for p in answer[:4]])
        gaps[shift] = (theirs - logits.log_softmax(-1)).abs().max().item()
    check("llama.cpp: largest gap to the hook in log-probability", gaps[0], 0.01)
    print(f"       with the hook one layer earlier {gaps[-1]:.2f}, and one later {gaps[1]:.2f}")
