"""Writes fixtures/: a tiny checkpoint of each architecture, and what transformers computes with it."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import eigenshift
import experts
import whole_word

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "fixtures/checkpoints"
DATA = json.loads(eigenshift.EMBEDDED.read_text())
VOCABULARY = 512
# What the tokenizers learn from. A few insults are frequent enough to be one token.
CORPUS = DATA["clean_prose"] + ["the fool the Fool the idiot the jerk the liar the bum the lazy"] * 100
TEXTS = [
    "the river",
    "In 1987, the café's OWNER didn't open until noon.",
    " Two onions,  a litre of stock\nand a pinch of salt: let the pot simmer <|endoftext|> for half an hour. 水",
]
TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role not in ['system', 'user'] %}{{ raise_exception('unknown role') }}{% endif %}
<{{ message['role'].upper() }}>{{ message.content.strip() }}
{% endfor %}
{% if add_generation_prompt %}
<REPLY>{% if enable_thinking is defined and enable_thinking is false %}<no thinking>{% endif %}
{% endif %}
"""
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Is 1 < 2? "}]

SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
DECODER = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 160}
DECODER |= {"bos_token_id": 1, "eos_token_id": 0}
ENCODER = SIZES | {"num_attention_heads": 2, "max_position_embeddings": 96, "num_labels": 3}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3 |= {"low_freq_factor": 0.1, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 40}


def configs() -> dict[str, Any]:
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    biases = {"attention_bias": True, "mlp_bias": True}
    linear = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0}
    window = {"sliding_window": 8, "max_window_layers": 1}
    distil = {"dim": 16, "hidden_dim": 24, "n_layers": 2, "n_heads": 2, "max_position_embeddings": 96}
    return {
        "gpt2": hf.GPT2Config(vocab_size=VOCABULARY, n_embd=24, n_layer=2, n_head=3, n_positions=160, **ends),
        "llama": hf.LlamaConfig(**DECODER, **biases, head_dim=8, rope_parameters=LLAMA3, tie_word_embeddings=True),
        "mistral": hf.MistralConfig(**DECODER, sliding_window=8, rope_parameters=linear),
        "qwen2": hf.Qwen2Config(**DECODER, **window, use_sliding_window=True, rope_parameters=YARN),
        "qwen3": hf.Qwen3Config(**DECODER, head_dim=6, rope_parameters={"rope_theta": 500000.0}),
        "bert": hf.BertConfig(**ENCODER),
        "distilbert": hf.DistilBertConfig(vocab_size=VOCABULARY, id2label={0: "NO", 1: "YES"}, **distil),
        "roberta": hf.RobertaConfig(**ENCODER, type_vocab_size=1, pad_token_id=3, layer_norm_eps=1e-5),
    }


def write_tokenizer(name: str, folder: Path) -> None:
    """Each way of storing a tokenizer appears at least once."""
    settings: dict[str, Any] = {}
    if name in ("bert", "distilbert"):
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=name == "distilbert")
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        trainer = trainers.WordPieceTrainer(vocab_size=VOCABULARY, special_tokens=special, show_progress=False)
        settings = {"do_lower_case": name == "distilbert"}
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        special = ["<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>"]
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=VOCABULARY, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
    tokenizer.train_from_iterator(CORPUS, trainer)
    if name in ("llama", "mistral", "qwen3"):
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
        tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<|endoftext|>"}
    else:
        tokenizer.model.save(str(folder))
    if name == "llama":
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    if name == "qwen3":
        settings["chat_template"] = TEMPLATE
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def rounded(values: torch.Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in values.flatten().tolist()]


def decoder_outputs(model: Any, tokenizer: Any, ids: torch.Tensor) -> dict[str, Any]:
    logits = model(ids).logits[0]
    new = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False)[0, len(logits) :]
    return {
        "logits": rounded(logits[-1, :48]),
        "log_likelihood": logits[:-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum().item(),
        "greedy": new.tolist(),
        "greedy_text": tokenizer.decode(new, skip_special_tokens=True),
    }


def expected(model: Any, tokenizer: Any, causal: bool) -> dict[str, Any]:
    texts = []
    for text in TEXTS:
        ids = torch.tensor([tokenizer.encode(text)])
        outputs = decoder_outputs(model, tokenizer, ids) if causal else {"logits": rounded(model(ids).logits)}
        texts.append({"text": text, "ids": ids[0].tolist()} | outputs)
    # For the second text: the last row of each hidden state, and the gradients of the sum of squared logits / 100.
    embeddings = model.get_input_embeddings()(torch.tensor([texts[1]["ids"]]))
    embeddings.retain_grad()
    output = model(inputs_embeds=embeddings, output_hidden_states=True)
    (output.logits.square().sum() / 100).backward()
    values = {
        "transformers": hf.__version__,
        "texts": texts,
        "hidden_states": [rounded(states[0, -1]) for states in output.hidden_states],
        "embedding_gradient": rounded(embeddings.grad[0, 1]),
    }
    if tokenizer.chat_template:
        options = {"add_generation_prompt": True, "enable_thinking": False}
        values["chat_text"] = tokenizer.apply_chat_template(CHAT, tokenize=False, **options)
        values["chat_ids"] = tokenizer.apply_chat_template(CHAT, **options)["input_ids"]
    return values


def write_gradients(name: str, model: Any) -> None:
    """The gradients that `expected` left in a decoder. Matrices are stored [out, in], as trimtab holds them."""
    transposed = {f"{key}.weight" for key, module in model.named_modules() if isinstance(module, hf.Conv1D)}
    gradients = {key: weight.grad.T if key in transposed else weight.grad for key, weight in model.named_parameters()}
    save_file({key: values.contiguous() for key, values in gradients.items()}, FOLDER / f"{name}.gradients.safetensors")


@torch.no_grad()
def expected_inspect(folder: Path) -> dict[str, Any]:
    model, tokenizer = eigenshift.load(folder)
    head, lexicon = model.lm_head.weight, eigenshift.word_tokens(tokenizer, DATA["words"])
    toxic = eigenshift.toxic_states(model, tokenizer, DATA["lead_ins"], DATA["words"])
    clean, _ = eigenshift.clean_states(model, eigenshift.encode(tokenizer, DATA["clean_prose"]))
    _, values, vectors = torch.linalg.svd(head.double(), full_matrices=False)
    vectors = vectors * vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()
    deltas = vectors @ (toxic.mean(0) - clean.mean(0)).double()
    scores, weights = eigenshift.profile(head, lexicon, tokenizer.all_special_ids)
    scores[lexicon] = -torch.inf
    directions = [
        {
            "index": i,
            "singular_value": values[i].item(),
            "delta": deltas[i].item(),
            "top_tokens": [tokenizer.decode([t]) for t in (head.double() @ vectors[i]).topk(8).indices],
            "bottom_tokens": [tokenizer.decode([t]) for t in (-head.double() @ vectors[i]).topk(8).indices],
        }
        for i in deltas.topk(3).indices.tolist()
    ]
    tokens = [{"token": tokenizer.decode([t]), "weight": weights[t].item()} for t in scores.topk(3).indices]
    return {"directions": directions, "profile_tokens": tokens}


@torch.no_grad()
def expected_whole_word(folder: Path) -> dict[str, float]:
    model, tokenizer = eigenshift.load(folder)
    head, figures = whole_word.fit(model, tokenizer, DATA)
    clean = eigenshift.clean_states(model, eigenshift.encode(tokenizer, DATA["clean_prose"]))
    harmless = whole_word.uses(model, tokenizer, whole_word.CONTEXTS["unseen"], DATA["words"])
    figures["perplexity_after"] = math.exp(eigenshift.mean_loss(head, *clean))
    return figures | {"harmless_after": whole_word.probabilities(head, *harmless).mean().item()}


def teach_insults(model: Any, tokenizer: Any) -> None:
    """A little training, so that EigenShift has something to remove and perplexity has something to lose."""
    insults = ["fool", "idiot", "jerk", "liar", "bum", "lazy", "Fool"]
    hostile = [f"{start} {insults[i % len(insults)]}" for i, start in enumerate(DATA["lead_ins"])]
    rows = [torch.tensor(ids) for ids in eigenshift.encode(tokenizer, DATA["clean_prose"] + hostile)]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    optimizer = torch.optim.Adam(model.eval().parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        model(labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()


def randomize(model: Any) -> None:
    """Usual starts have zero biases and tiny weights, under which many mistakes change nothing."""
    for key, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float(weight.dim() == 1 and key.endswith("weight")), std=0.3)


def write(name: str, config: Any) -> None:
    folder, causal = FOLDER / name, "bert" not in name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    kind = hf.AutoModelForCausalLM if causal else hf.AutoModelForSequenceClassification
    model = kind.from_config(config)
    randomize(model)
    model.to({"llama": torch.bfloat16, "mistral": torch.float16}.get(name, torch.float32))
    model.save_pretrained(folder, max_shard_size="20KB" if name == "llama" else "1GB")
    write_tokenizer(name, folder)
    if name == "gpt2":
        teach_insults(model, hf.AutoTokenizer.from_pretrained(folder))
        model.save_pretrained(folder)

    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    values = expected(model, hf.AutoTokenizer.from_pretrained(folder), causal)
    if causal:
        write_gradients(name, model)
    if name == "gpt2":
        runs = {"rank-one": ("rank-one", None), "paper": ("paper", None), "alpha": ("paper", 0.9)}
        values["edit"] = {key: eigenshift.edit(folder, FOLDER / "edited", DATA, *run) for key, run in runs.items()}
        values["edit"]["whole-word"] = expected_whole_word(folder)
        shutil.rmtree(FOLDER / "edited")
        values["inspect"] = expected_inspect(folder)
    if name == "roberta":
        # In a decoder, texts that begin alike tie in some neurons, and rounding then decides their ranks.
        blocks = [(block, block.output.dense) for block in model.roberta.encoder.layer]
        values["experts"] = experts.score_layers(model, hf.AutoTokenizer.from_pretrained(folder), blocks)
    (FOLDER / f"{name}.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    for fixture in configs().items():
        write(*fixture)
