"""Saves a small random autoencoder of each kind with sae-lens, and what that computes from it."""

import json
from pathlib import Path
from typing import Any

import torch
from sae_lens import JumpReLUSAE, JumpReLUSAEConfig, StandardSAE, StandardSAEConfig, TopKSAE, TopKSAEConfig
from sae_lens.saes.sae import SAEMetadata

DATA = Path(__file__).parents[2] / "crates/trimtab-features/tests/data"


def random_saes(width: int, features: int, layer: int) -> dict[str, Any]:
    torch.manual_seed(0)
    sizes = {"d_in": width, "d_sae": features, "metadata": SAEMetadata(hook_name=f"blocks.{layer}.hook_mlp_out")}
    saes = {
        "standard": StandardSAE(StandardSAEConfig(**sizes, normalize_activations="constant_norm_rescale")),
        "jumprelu": JumpReLUSAE(
            JumpReLUSAEConfig(**sizes, normalize_activations="layer_norm", apply_b_dec_to_input=False)
        ),
        "topk": TopKSAE(TopKSAEConfig(**sizes, k=6)),
        "rescaled": TopKSAE(TopKSAEConfig(**sizes, k=6, rescale_acts_by_decoder_norm=True)),
    }
    for sae in saes.values():
        for name, tensor in sae.named_parameters():
            tensor.data.normal_(std=1 if name == "threshold" else width**-0.5)
    return saes


@torch.no_grad()
def main() -> None:
    saes = random_saes(24, 40, 1)
    output = 2 * torch.randn(5, 24) + 0.5
    expected: dict[str, Any] = {"output": output.flatten().tolist()}
    for name, sae in saes.items():
        sae.save_model(DATA / name)
        features = sae.encode(output)
        expected[name] = {"features": features.flatten().tolist(), "rebuilt": sae.decode(features).flatten().tolist()}
    (DATA / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
