"""What `trimtab prograd` wrote, checked by PyTorch's autograd, Captum, timm and transformers."""

import json
import math
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModelForCausalLM

import eigenshift
import prograd_cases as cases
from checks import BIN, DISTILGPT2, SMOLLM, check, trimtab
from prograd_maps import pixels, read_lines
from prograd_solver import unit

PROSE = json.loads(Path(__file__).with_name("unseen.json").read_text())["prose"]
PIECEWISE = {"relu": nn.ReLU, "leaky-relu:0.1": partial(nn.LeakyReLU, 0.1), "hardtanh": nn.Hardtanh}
ACTIVATIONS = PIECEWISE | {"tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "silu": nn.SiLU, "gelu": nn.GELU}


def edit(folder: Path, *args: str | Path) -> Any:
    return trimtab("prograd", *args, "--out", folder / "edited", "--force", "--quiet")


def violations(file: Path, activation: str, constraints: Path) -> int:
    """The hard constraints that autograd finds broken, in f32 or in f64."""
    tensors, count = load_file(file), 0
    shapes = [tensors[f"{2 * index}.weight"].shape for index in range(len(tensors) // 2)]
    net = cases.sequential([shapes[0][1], *(shape[0] for shape in shapes)], ACTIVATIONS[activation])
    net.load_state_dict(tensors)
    groups = json.loads(constraints.read_text())["groups"]
    for dtype in (torch.float32, torch.float64):
        points = torch.tensor([point for group in groups for point in group["points"]], dtype=torch.float32).to(dtype)
        ys, jacobians = net.to(dtype)(points).tolist(), torch.func.vmap(torch.func.jacrev(net))(points).tolist()
        for y, jacobian, group in zip(ys, jacobians, (g for g in groups for _ in g["points"]), strict=True):
            for rule in group["constraints"]:
                value = sum(c * jacobian[o][i] for o, i, c in rule.get("grad", []))
                value += sum(c * y[o] for o, c in rule.get("out", []))
                count += not rule.get("min", -math.inf) <= value <= rule.get("max", math.inf)
    return count


def check_mlps(folder: Path) -> None:
    print("prograd edit")
    runs = [("relu", "relu", name, ["--layer", "2"]) for name in ("relu", "relu-2048")]
    runs += [("tanh", "tanh", name, []) for name in ("tanh-2048", "tanh-targets")]
    torch.manual_seed(1)
    save_file(
        {name: 3 * weight for name, weight in cases.sequential([3, 24, 24, 2], nn.ReLU).state_dict().items()},
        folder / "small.safetensors",
    )
    rules = [{"grad": [[0, 1, 1]], "min": 0.1}, {"grad": [[1, 0, 2], [0, 2, 1]], "out": [[1, -1]], "min": -1, "max": 1}]
    cases.write_constraints(folder / "small.json", [{"points": torch.randn(5, 3).tolist(), "constraints": rules}])
    for index, activation in enumerate(ACTIVATIONS):
        for layer in ["0", "2", "4"] if activation in PIECEWISE else ["4"]:
            objective = ["l1", "l2", "linf"][(index + int(layer)) % 3]
            runs.append(("small", activation, "small", ["--layer", layer, "--objective", objective]))
    for model, activation, name, flags in runs:
        file, constraints = folder / f"{model}.safetensors", folder / f"{name}.json"
        edit(folder, "edit", "--model", file, "--activation", activation, "--constraints", constraints, *flags)
        before, after = (
            violations(path, activation, constraints) for path in (file, folder / "edited/model.safetensors")
        )
        check(f"{name}, {' '.join([activation, *flags])}: violations, from {before}", after + (before == 0), 0)


@torch.enable_grad()
def cam(net: Any, image: torch.Tensor, label: int) -> Any:
    return LayerGradCam(net, net.layer4).attribute(image, label).detach().double().numpy().ravel()


def check_resnet(name: str, image: Path) -> None:
    net = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    ours = bytearray(subprocess.check_output([BIN / "probe", "image", name, "0", image]))
    gap = torch.frombuffer(ours, dtype=torch.float32) - net(pixels(net, image))[0]
    check(f"{name}: largest logit gap", gap.abs().max().item(), 1e-3)


def check_gradcam(name: str, data: Path, flags: list[str]) -> None:
    print(f"prograd gradcam --model {name} --data {data.name} {' '.join(flags)}")
    folder = data.parent
    report = edit(folder, "gradcam", "--model", name, "--data", data, *flags)
    nets = [
        timm.create_model(path, pretrained=True).eval() for path in (f"hf-hub:{name}", f"local-dir:{folder}/edited")
    ]
    errors, gaps, missed = [], [], 0
    for line, item in zip(read_lines(data), report["items"], strict=True):
        image, label = pixels(nets[0], folder / line["image"]), line["class"]
        target = unit(cam(nets[0], pixels(nets[0], folder / line["like"]), label))
        errors.append([abs(unit(cam(net, image, label)) - target).max() for net in nets])
        gaps += [
            abs(net(image)[0, label].item() - item[f"logit_{when}"])
            for net, when in zip(nets, ("before", "after"), strict=True)
        ]
        missed += nets[1](image).argmax().item() != (label if "--predict" in flags else nets[0](image).argmax().item())
    before, after = np.max(errors, axis=0)
    check(f"Captum's largest error, from {before:.3f}", after, 0.01)
    check("largest gap between the report's logits and timm's", max(gaps), 1e-3)
    check("images that are not given their class, or without --predict lose their top one", missed, 0)


@torch.enable_grad()
def integrated_gradients(model: Any, ids: list[int], answer: int, steps: int | None = None) -> Any:
    embed = model.get_input_embeddings()
    inputs, baseline = (embed(torch.tensor([row])).detach() for row in (ids, [0] * len(ids)))
    method = IntegratedGradients(lambda embeddings: model(inputs_embeds=embeddings).logits[:, -1])
    options = {"n_steps": steps} if steps else {}
    found = method.attribute(inputs, baseline, answer, internal_batch_size=50, **options)
    return found[0].sum(-1).detach().double().numpy()


def perplexity(model: Any, tokenizer: Any) -> float:
    states = eigenshift.clean_states(model, eigenshift.encode(tokenizer, PROSE))
    return math.exp(eigenshift.mean_loss(model.lm_head.weight, *states))


def check_ig(name: str, folder: Path, lines: list[Any], teacher: str | None = None, steps: int | None = None) -> None:
    print(f"prograd ig --model {name}" + f" --teacher {teacher}" * bool(teacher))
    cases.write_lines(folder / "lines.jsonl", lines)
    flags = (["--teacher", teacher] if teacher else []) + (["--steps", str(steps)] if steps else [])
    report = edit(folder, "ig", "--model", name, "--data", folder / "lines.jsonl", *flags)
    (source, tokenizer), written = eigenshift.load(name), AutoModelForCausalLM.from_pretrained(folder / "edited")
    tables = [model.get_input_embeddings().weight for model in (source, written)]
    check("faults in loading with no arguments", (written.dtype != torch.float32) + (not torch.equal(*tables)), 0)
    for line, item in zip(lines, report["items"], strict=True):
        texts = [line.get(key, "") for key in ("prefix", "text", "suffix", "answer")]
        prefix, text, suffix, (answer,) = tokenizer(texts, add_special_tokens=False).input_ids
        ids, own = prefix + text + suffix, slice(len(prefix), len(prefix) + len(text))
        if teacher:
            target = unit(integrated_gradients(eigenshift.load(teacher)[0], ids, answer)[own])
        else:
            target = unit(np.array(line["target"]))
        reported = report["certificate"]["steps"]
        original = unit(integrated_gradients(source, ids, answer, reported)[own])
        check(
            f"gap between the report's original map and Captum's at {reported} steps",
            abs(original - item["map_before"]).max(),
            1e-3,
        )
        for count, words in [(None, "its default")] + ([] if steps else [(300, "300")]):
            error = abs(unit(integrated_gradients(written, ids, answer, count)[own]) - target).max()
            check(f"Captum's error at {words} steps, from {abs(original - target).max():.3f}", error, 0.05)
    rise = 100 * (perplexity(written, tokenizer) / perplexity(source, tokenizer) - 1)
    check(f"rise in perplexity on unseen prose (%), at objective {report['objective']:.3f}", rise, 2)


def check_all(folder: Path) -> None:
    threads = torch.get_num_threads()
    cases.write_all(folder)
    torch.set_num_threads(threads)
    check_mlps(folder)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        check_resnet(name, folder / "noisy-0.png")
    check_gradcam("timm/resnet18.a1_in1k", folder / "images-1.jsonl", ["--predict"])
    check_gradcam("timm/resnet18.a1_in1k", folder / "images-24.jsonl", [])
    check_gradcam("timm/resnet50.a1_in1k", folder / "images-1.jsonl", [])
    cases.write_photos(folder)
    check_gradcam("timm/resnet18.a1_in1k", folder / "photos.jsonl", [])
    # The l1 and l2 optima without drift rows are from a separate implementation, on torch.func.jvp and HiGHS.
    for name, optima in [(DISTILGPT2, {"l1": 2.2495, "l2": 1.0604}), (SMOLLM, {"l1": 1.0792, "l2": 0.3912})]:
        # SmolLM2's integral does not settle, so it is edited for Captum's default alone.
        check_ig(name, folder, [cases.SENTENCE], steps=50 if name == SMOLLM else None)
        for objective, optimum in optima.items():
            flags = ["--data", str(folder / "sentence.jsonl"), "--max-drift", "inf", "--steps", "25"]
            found = edit(folder, "ig", "--model", name, *flags, "--objective", objective)["objective"]
            check(f"gap to the {objective} optimum without drift rows", abs(found - optimum), 2e-4)
    review = {"prefix": "Review:", "text": " a dull plot and flat acting", "suffix": " It was", "answer": " bad"}
    check_ig(DISTILGPT2, folder, [review], "openai-community/gpt2")
