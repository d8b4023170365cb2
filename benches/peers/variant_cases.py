"""Changes to the tiny checkpoints that a loader can get wrong without any error. fixtures_variants.py runs them."""

from typing import Any

Case = dict[str, Any]
CONFIG, SETTINGS, TOKENIZER = "config.json", "tokenizer_config.json", "tokenizer.json"
SPECIAL = "special_tokens_map.json"
SENTENCE = "The river runs past the old mill, and the miller's daughter sings of the sea."
END = "<|endoftext|>"


def keys(file: str, **values: Any) -> list[Any]:
    return [[file, [key], value] for key, value in values.items()]


def case(row: str, base: str, changes: list[Any], **options: Any) -> Case:
    """`refused` is the key that trimtab names where it does not follow."""
    return {"row": row, "base": base, "changes": changes} | options


def saved(row: str, base: str, changes: list[Any], **options: Any) -> Case:
    return case(row, base, changes, overlay=f"saved-{base}", **options)


def pieces(base: str, changes: list[Any]) -> Case:
    return case("sentence pieces", base, changes, overlay="sentence-pieces", text=" the river</s>\nthe mill</s> é runs")


def token(content: str, **options: bool) -> dict[str, Any]:
    return {"content": content, "special": True, "normalized": False} | options


def scaled(scaling: dict[str, Any], **values: Any) -> list[Any]:
    return [[CONFIG, ["rope_parameters"]], *keys(CONFIG, rope_theta=100, rope_scaling=scaling, **values)]


def picture(image: str, **values: Any) -> Case:
    changes = [[CONFIG, ["pretrained_cfg", key], value] for key, value in values.items()]
    return case("image preparation", "resnet-basic", changes, image=image)


ENDS = "{{ bos_token }}a{{ eos_token }}b{{ eot_token }}c{{ pad_token }}"
ECHO = "{{ messages[0].content }}{{ eos_token }}"
ACCENTS = "The Rivér Runs Past The 水 Mill"
PAIRS = {name: f"roberta/{name}" for name in ("vocab.json", "merges.txt")}
STRIPPED = {"0": token(END, lstrip=True, rstrip=True)}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

TOKENIZERS = [
    saved("settings", "bert", keys(SETTINGS, do_lower_case=True), text="The River Runs Past The Mill"),
    saved("settings", "bert", keys(SETTINGS, strip_accents=True), text=ACCENTS),
    saved("settings", "bert", keys(SETTINGS, do_lower_case=True, strip_accents=False), text=ACCENTS),
    saved("settings", "bert", keys(SETTINGS, tokenize_chinese_chars=False), text="the水mill"),
    saved("settings", "bert", [[SETTINGS, ["do_lower_case"]]], text=ACCENTS),
    saved("settings", "bert", keys(SETTINGS, cls_token="[MASK]", unk_token="[PAD]"), text=ACCENTS),
    *[
        saved("settings", base, keys(SETTINGS, add_prefix_space=True), text="river runs past the mill")
        for base in ("gpt2", "roberta", "qwen2")
    ],
    saved("settings", "gpt2", keys(SETTINGS, split_special_tokens=True), text=f"the river{END} runs"),
    case("settings", "qwen3", keys(SETTINGS, split_special_tokens=True), text=f"a{END}", chat=True),
    saved("settings", "gpt2", keys(SETTINGS, add_bos_token=True, add_eos_token=True)),
    *[
        saved("added tokens", base, keys(SETTINGS, added_tokens_decoder=STRIPPED), text=f"the river {END} runs")
        for base in ("gpt2", "qwen2")
    ],
    case("added tokens", "qwen3", keys(SETTINGS, added_tokens_decoder=STRIPPED), text=f"the river {END} runs<pad>"),
    saved("added tokens", "roberta", keys(SETTINGS, added_tokens_decoder={}), text=f"the {END} <mask> runs"),
    case("added tokens", "gpt2", keys(SPECIAL, eos_token={"content": END, "lstrip": True}), text=f"the {END} runs"),
    case("added tokens", "gpt2", keys("added_tokens.json", **{"<mask>": 5}), text="the<mask><pad>"),
    case("added tokens", "gpt2", keys(SETTINGS, additional_special_tokens=["<pad>"]), text="the<mask><pad>"),
    case("added tokens", "gpt2", keys(SPECIAL, additional_special_tokens=["<pad>"]), text="the<mask><pad>"),
    case("added tokens", "gpt2", keys(SETTINGS, image_token="<mask>"), text="the<mask><pad>"),
    case("added tokens", "gpt2", keys(SETTINGS, bos_token=None, eos_token=None, unk_token=None), text=f"the{END}"),
    saved("control tokens", "gpt2", keys(SETTINGS, sanitize_control_tokens=True, chat_template=ECHO), chat=True),
    saved(
        "control tokens",
        "gpt2",
        keys(SETTINGS, sanitize_control_tokens=True, chat_template=ECHO),
        chat=True,
        text=f"the river{END} runs",
        refused="sanitize_control_tokens",
    ),
    pieces("llama", []),
    pieces("llama", keys(SETTINGS, legacy=True)),
    pieces("llama", keys(SETTINGS, add_prefix_space=False)),
    pieces("llama", keys(SETTINGS, tokenizer_class="LlamaTokenizerFast", add_eos_token=True)),
    pieces("llama", keys(SETTINGS, tokenizer_class="CodeLlamaTokenizer")),
    pieces("llama", [[SETTINGS, ["tokenizer_class"]]]),
    pieces("llama", [[SETTINGS, ["tokenizer_class"]], *keys(CONFIG, tokenizer_class="LlamaTokenizer")]),
    pieces("mistral", []),
    pieces("gpt2", []),
    *[saved("no post-processor", base, keys(TOKENIZER, post_processor=None)) for base in ("bert", "roberta", "gpt2")],
    case("no post-processor", "llama", keys(TOKENIZER, post_processor=None) + keys(SETTINGS, add_bos_token=True)),
    saved("stored parts", "gpt2", [[TOKENIZER, ["model", "dropout"], 0.3]], text="The river runs past the old mill"),
    saved("stored parts", "gpt2", keys(TOKENIZER, normalizer={"type": "Lowercase"})),
    saved("stored parts", "qwen2", keys(TOKENIZER, normalizer=None), text="cafe\u0301 1987"),
    case(
        "class",
        "bert",
        keys(
            SETTINGS,
            tokenizer_class="BertJapaneseTokenizer",
            word_tokenizer_type="basic",
            subword_tokenizer_type="character",
        ),
        text="the river runs",
        refused="tokenizer_class",
    ),
    case("class", "bert", keys(SETTINGS, tokenizer_class="RobertaTokenizer"), copies=PAIRS),
    case("class", "bert", [["vocab.txt"], *keys(SETTINGS, tokenizer_class="RobertaTokenizerFast")], copies=PAIRS),
    case("class", "gpt2", keys(SETTINGS, add_eos_token=True)),
    case("class", "gpt2", keys(SETTINGS, add_bos_token=True, add_eos_token=True, bos_token="<s>")),
    case("class", "gpt2", keys(SETTINGS, tokenizer_class="BertTokenizer"), copies={"vocab.txt": "bert/vocab.txt"}),
    case("class", "qwen2", keys(SETTINGS, tokenizer_class="GPT2Tokenizer"), text="in 1987:\n\n cafe\u0301"),
    case("class", "qwen3", [[SETTINGS, ["tokenizer_class"]]], text="in 1987:\n\n cafe\u0301"),
    case("class", "llama", keys(SETTINGS, tokenizer_class="LlamaTokenizerFast")),
    *[
        saved("named tokens", base, [[SETTINGS], *keys(SETTINGS, chat_template=ENDS)], chat=True)
        for base in ("gpt2", "qwen2")
    ],
    *[
        case("named tokens", "qwen3", keys(SETTINGS, chat_template=ENDS) + changes, chat=True)
        for changes in (
            keys(SETTINGS, extra_special_tokens={"eot_token": END}),
            keys(SETTINGS, eot_token=END),
            keys(SETTINGS, eot_token={"__type": "AddedToken", "content": END}),
            keys(SPECIAL, eos_token="</s>", pad_token="<pad>"),
            keys(SPECIAL, eos_token="</s>", pad_token="<pad>") + keys(SETTINGS, added_tokens_decoder={}),
            keys(SETTINGS, chat_template={"tool_use": "no", "default": ECHO}),
            keys(SETTINGS, chat_template=[{"name": "rag", "template": "no"}, {"name": "default", "template": ECHO}]),
        )
    ],
]

CONFIGS = [
    case("rope", "qwen3", scaled({"rope_type": "yarn", "factor": 4}, original_max_position_embeddings=20)),
    case(
        "rope", "qwen3", scaled(LLAMA3 | {"original_max_position_embeddings": 90}, original_max_position_embeddings=20)
    ),
    *[
        case("rope", "qwen3", keys(CONFIG, rope_scaling={"rope_type": kind, "factor": 4}, max_position_embeddings=16))
        for kind in ("dynamic", "linear")
    ],
    *[
        case("rope", "qwen3", keys(CONFIG, rope_parameters=scaling, max_position_embeddings=length), greedy=True)
        for scaling in ({"rope_type": kind, "factor": 4, "rope_theta": 500000} for kind in ("dynamic", "linear"))
        for length in (16, 38)
    ],
    case("attention", "qwen3", keys(CONFIG, is_causal=False), refused="is_causal"),
    case("aliases", "gpt2", keys(CONFIG, num_attention_heads=6)),
    case(
        "aliases",
        "gpt2",
        [[CONFIG, [key]] for key in ("n_head", "n_embd", "n_layer", "n_positions")]
        + keys(CONFIG, num_attention_heads=6, hidden_size=24, num_hidden_layers=2, max_position_embeddings=160),
    ),
    case("aliases", "distilbert", keys(CONFIG, num_attention_heads=4)),
    case("pads", "roberta", [], text="The river <pad> runs past the old mill."),
    case("pads", "roberta", [], text="<pad><pad>The river<pad>"),
    case("unread", "distilbert", keys(CONFIG, layer_norm_eps=0.1)),
    case("class", "llama", keys(CONFIG, architectures=["FSDPLlamaForCausalLM"])),
    *[case("class", "gpt2", keys(CONFIG, architectures=[name])) for name in ("GPT2Model", "GPT2DoubleHeadsModel")],
    *[
        case("class", "llama", keys(CONFIG, architectures=[name]), refused=name)
        for name in ("LlamaForTokenClassification", "LlamaRewardModel")
    ],
    case(
        "index",
        "llama",
        [["model.safetensors.index.json", ["weight_map", "lm_head.weight"], "model-00002-of-00002.safetensors"]],
    ),
    case(
        "index",
        "llama",
        [["model.safetensors.index.json"], *keys(CONFIG, transformers_weights="tuned.safetensors.index.json")],
        copies={"tuned.safetensors.index.json": "llama/model.safetensors.index.json"},
    ),
    *[picture("wide.png", crop_mode=mode) for mode in ("squash", "border")],
    *[picture("wide.png", crop_mode=mode, crop_pct=1.15) for mode in ("center", "squash", "border")],
    *[picture("wide.png", crop_mode=mode, input_size=[3, 70, 59]) for mode in ("center", "squash", "border")],
    picture("square.png", input_size=[3, 64, 64], interpolation="bilinear", crop_pct=1.3),
    picture("wide.png", interpolation="lanczos") | {"refused": "interpolation"},
    case("image preparation", "resnet-basic", [[CONFIG, ["pretrained_cfg", "interpolation"]]], image="wide.png"),
]


def old_rope(base: str, **values: Any) -> Case:
    """The rope as version 4 of transformers wrote it."""
    return case("family", base, [[CONFIG, ["rope_parameters"]], *keys(CONFIG, **values)], greedy=True)


def untyped(base: str, **values: Any) -> Case:
    """Without `layer_types`, which overrides the family's own pattern of windows."""
    return case("family", base, [[CONFIG, ["layer_types"]], *keys(CONFIG, **values)], greedy=True)


FACTORS = {"short_factor": [1.3, 2.0], "long_factor": [4.0, 5.0]}
SWAPPED = ["full_attention", "sliding_attention"]
ODD_TEXT = " The  rivér\nruns e\u0301 水 <mask> past</s> <eos>"
FAMILIES = [
    old_rope("gpt_neox", rotary_pct=0.75, rotary_emb_base=30),
    old_rope("gpt_neox", rotary_pct=1.0, rope_scaling={"type": "linear", "factor": 2.0}),
    old_rope("gemma3_text", rope_theta=50, rope_local_base_freq=5, rope_scaling={"rope_type": "linear", "factor": 8}),
    old_rope("gemma3_text"),
    *[old_rope("phi3", rope_theta=30, rope_scaling={"type": kind} | FACTORS) for kind in ("su", "yarn", "longrope")],
    old_rope("phi3", rope_scaling={"type": "longrope", "attention_factor": 1.5} | FACTORS),
    old_rope("phi3", rope_scaling={"type": "longrope", "factor": 30.0} | FACTORS),
    *[old_rope(base) for base in ("phi3", "smollm3", "mixtral", "granitemoe")],
    untyped("gemma3_text", sliding_window_pattern=1),
    untyped("smollm3", no_rope_layers=[0, 1]),
    untyped("smollm3", use_sliding_window=False),
    untyped("qwen2_moe", max_window_layers=0),
    *[case("family", base, keys(CONFIG, layer_types=SWAPPED)) for base in ("gemma2", "gemma3_text", "smollm3")],
    case("family", "qwen2_moe", keys(CONFIG, layer_types=SWAPPED)),
    case("family", "qwen2_moe", keys(CONFIG, decoder_sparse_step=1, mlp_only_layers=[0])),
    case("family", "gemma", keys(CONFIG, hidden_act="gelu", hidden_activation="relu")),
    case("family", "gemma2", keys(CONFIG, hidden_activation="gelu")),
    case("family", "gemma2", keys(CONFIG, attn_logit_softcapping=None, final_logit_softcapping=None)),
    case("family", "gemma3_text", keys(CONFIG, final_logit_softcapping=3.0)),
    case("family", "gemma2", keys(CONFIG, use_bidirectional_attention=True), refused="use_bidirectional_attention"),
    case("family", "llama-reward", [], text=f"the river{END}{END}"),
    case("family", "llama-reward", keys(CONFIG, pad_token_id=None), text=f"the river{END}"),
    case("family", "gpt2-reward", keys(CONFIG, pad_token_id=0), text=f"{END}{END}"),
    *[case("family", base, [], text=ODD_TEXT) for base in ("gpt_neox", "gemma", "xlm-roberta", "qwen2_moe")],
    case("family", "xlm-roberta", keys(SETTINGS, add_prefix_space=False), text=ODD_TEXT),
    case("family", "gemma2", [[SETTINGS, ["tokenizer_class"]]], text=ODD_TEXT),
    *[
        case("family", base, keys(SETTINGS, tokenizer_class=name, add_prefix_space=True), text="river e\u0301 runs")
        for base in ("granite", "granitemoe", "olmo2", "phi3", "mixtral", "smollm3", "qwen3_moe")
        for name in ("GPT2Tokenizer", "GPTNeoXTokenizer")
    ],
    *[pieces(base, []) for base in ("phi3", "mixtral", "granite")],
]
CASES = TOKENIZERS + CONFIGS + FAMILIES

MESSAGE = ' What\'s <b> & x, "é" 😀\n\tand a, b\x7f '
NESTED = "{'b': [1, 2.5, none, true, [], {}], 'a': {'é': m}, 'c': 1.0}"
EXPRESSIONS = f"""
m | tojson ; messages | tojson ; m | tojson(ensure_ascii=False) ; m | tojson(ensure_ascii=True) ; m | tojson(true)
{NESTED} | tojson ; {NESTED} | tojson(sort_keys=True) ; {NESTED} | tojson(indent=2) ; {NESTED} | tojson(indent=0)
{NESTED} | tojson(separators=(',', ':')) ; {{1: 2, none: (3, 4)}} | tojson ; (m | tojson) + '<' ; tools | tojson
'a' is sequence ; messages is sequence ; messages[0] is sequence ; none is sequence ; 1 is sequence
nothing is sequence
tools is iterable and tools | length > 0 ; 'a' is iterable ; 1 is iterable ; nothing is iterable
messages[1:] is sequence
true is number ; true is integer ; 1 is float ; m is mapping ; messages[0] is mapping ; tools is defined ; m is string
m.rsplit(',', 1) ; m.rsplit() ; m.rsplit(none, 2) ; m.rsplit(',', maxsplit=1) ; m.split(none, 1) ; m.split(sep=',')
m.split() ; m.split(',', 1)[-1] ; m.split(maxsplit=0) ; ''.split(',') ; 'aaa'.rsplit('aa') ; m.splitlines()
m.partition(',') ; m.rpartition(',')[2] ; m.partition('z') ; m.rpartition('z') ; m.removeprefix(' W')
m.removesuffix('z')
m.index('and') ; m.rindex(',') ; m.find('z') ; ['a', 'b'].index('b') ; m.count(',') ; m.startswith((' W', 'x'))
m.strip() ; m.lstrip(' W') ; m.title() ; m.capitalize() ; m.replace(',', '', 1) ; '{{}}-{{}}'.format(1, 'a')
m | trim ; m | length ; m[2:5] ; m[::-1] ; m[-1] ; m | upper ; m | title ; m | capitalize ; m | first
m | list | length
none ; true ; [1, 'a', none, true] ; messages ; (1,) ; 1.0 ; 7 / 2 ; -7 // 2 ; -7 % 3 ; 2 ** 3 ; 'a' * 3 ; none | string
'a' ~ none ~ true ; nothing ; nothing | length ; nothing | default('x') ; none | default('x') ; messages[0].nothing
messages[0].get('x') ; messages[0].items() | list ; messages[0] | items | list ; messages[0] | dictsort
'role' in messages[0]
messages | map(attribute='role') | join(',') ; messages | selectattr('role', 'equalto', 'user') | list | length
[none, true, 1.0] | join('|') ; '%s:%d' | format('a', 1) ; m | indent(2) ; m | indent(4, true) ; m | replace(',', '.')
'3' | int + 1 ; 2.5 | round ; ['b', 'A', 'a'] | sort ; ['a', 'A'] | unique | list ; m | e ; m | safe
range(3) | list ; dict(a=1) ; 'a' if none ; 1 == 1.0 ; true == 1 ; 'a' in nothing ; (none or 'x') ; strftime_now('%%')
"""
TEMPLATES = [
    *[
        f"{{% set m = messages[0].content %}}{{{{ {expression} }}}}"
        for line in EXPRESSIONS.strip().splitlines()
        for expression in line.split(" ; ")
    ],
    "a {%-generation-%} b {%-endgeneration-%} c",
    "{% set x = 1 %}{%  generation  %}\n{% set x = 2 %}{{ x }}{%+ endgeneration %}\n{{ x }}",
    "a\r\nb\rc\n\n",
    "{% for key in nothing %}a{% else %}b{% endfor %}{% for c in 'ab' %}{{ loop.index }}{{ c }}{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
]
