"""Writes tiny tokenizers, and what transformers and llama.cpp make of them.

Needs transformers, tokenizers, jinja2 and gguf, and llama.cpp's `llama-tokenize` on the PATH.
Run: python tests/data/text/generate.py
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

HERE = Path(__file__).parent
Vocabulary = dict[str, int]
Merges = list[tuple[str, str]]

TEXTS = [
    "",
    " ",
    "Hello world",
    " Hello, World! It's here; we'LL see camelCase/snake_case.",
    "1 22 333 4444   55555 3.14159 ½ ٣٤٥",
    "a  b   c    d" + " " * 21 + "e \t\t\n\n \r\n/\n  ",
    "Grüße aus Köln, cafe\u0301 привет 日本語のテキスト",
    "🦀 and 👩\u200d👩\u200d👧 \ufffd\u00a0\u00ad\x7f",
    "fn main() {\n    return;\n}\n// wholeword",
    "<s>Hello</s> world<s> again <0x0A>",
    "<|im_start|>user\nHi<|im_end|>\n<think> <|end|><|return|><|unknown|>",
]
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
O200K = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + SPACES
)
TEKKEN = O200K.replace(f"{CONTRACTION}?", "").replace("{1,3}", "")
CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
HARMONY = ["<|startoftext|>", "<|endoftext|>", "<|return|>", "<|end|>", "<|call|>"]
LLAMA3_TOKENS = ["<|begin_of_text|>", "<|end_of_text|>", "<|eom_id|>", "<|eot_id|>"]
# By `tokenizer.ggml.pre`: the special tokens, of which the first two begin and end a text.
SPECIALS = {
    "qwen2": ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|fim_pad|>"],
    "llama-bpe": LLAMA3_TOKENS,
    "gpt-4o": HARMONY,
    "smollm": CHATML[::-1],
    "olmo": ["<|padding|>", "<|endoftext|>"],
    "tekken": ["<s>", "</s>"],
    "dbrx": ["<|pad|>", "<|endoftext|>"],
}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
MESSAGES = [
    {"role": "system", "content": "  Be <brief> & 'kind'.\n"},
    {"role": "user", "content": 'Say "Grüße" 🦀\t\\'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nGrüße"},
    {"role": "user", "content": "Again"},
]
TEMPLATES = [
    TEMPLATE,
    "  {% for m in messages %}\n    {% if loop.first %}\n  {{ m['role'] }}\n    {% endif %}\n"
    "  {# a comment #}\n{% endfor %}\nend\n",
    "{% for m in messages %}\r\n{{ m.role + '\r\n' }}\r\n{% endfor %}\r\n",
    "{% for m in messages[::-1] %}{% if m.role == 'user' %}{% continue %}{% endif %}"
    "{{ m.content.split('</think>')[-1].lstrip('\\n').upper() }}{% break %}{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for m in messages if m.content.startswith(('A', 'S')) %}"
    "{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }} {{ messages[0].content | trim }}"
    "{{ messages[0].get('name', '?') }}{% for k, v in messages[3].items() %}{{ k }}{% endfor %}",
    "{{ messages | tojson }}{{ messages[1] | tojson(indent=2) }}"
    "{{ messages[1] | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}"
    "{{ [1, 2.5, none, true, [], {}, {'a': [1]}] | tojson(indent=1) }}",
    "{% for m in messages %}\n  {%- generation -%} {{ m.role }} {% endgeneration %}\n{% endfor %}",
    "{{ tools is none }} {{ tools is iterable }} {{ documents }} {{ 'a' is sequence }} "
    "{{ enable_thinking is defined }} {{ missing }}|{{ unk_token }} {{ messages[0] is mapping }}",
    "{{ strftime_now('%Y-%m-%d') | length }} {{ strftime_now('%d %b %Y').split(' ') | length }}",
]


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n", encoding="utf-8")


def train(splitter: pre.PreTokenizer, alphabet: list[str], size: int) -> tuple[Vocabulary, Merges]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=alphabet, max_token_length=6, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS[:7] + TEXTS[8:9], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [(left, right) for left, right in model["merges"]]


def numbered(tokens: list[str]) -> Vocabulary:
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def write_gguf(name: str, tokens: list[str], types: list[int], keys: dict[str, Any]) -> Path:
    path = HERE / f"{name}.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_chat_template(TEMPLATE)
    for key, value in {"tokens": tokens, "token_type": types, **keys}.items():
        is_id = key.endswith("_id")
        kind = gguf.GGUFValueType.UINT32 if is_id else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def ask_llama_cpp(path: Path) -> dict[str, Any]:
    def run(text: str, *options: str) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as scratch:
            prompt = Path(scratch, "prompt")
            prompt.write_bytes(text.encode())
            command = ["llama-tokenize", "-m", str(path), "-f", str(prompt), "--ids", "--no-escape"]
            return subprocess.run([*command, *options], check=True, capture_output=True, text=True)

    return {
        "framed": [json.loads(run(text).stdout) for text in TEXTS],
        "plain": [json.loads(run(text, "--no-bos").stdout) for text in TEXTS],
        "ends": sorted(int(id_) for id_ in re.findall(r"EOG token += (\d+)", run("a").stderr)),
    }


def ask_transformers(name: str, tokenizer: Tokenizer, config: dict[str, Any]) -> dict[str, Any]:
    write_json(HERE / name / "tokenizer.json", json.loads(tokenizer.to_str()))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE, **config}
    write_json(HERE / name / "tokenizer_config.json", config)
    loaded = AutoTokenizer.from_pretrained(HERE / name)
    plain = [loaded(text, add_special_tokens=False).input_ids for text in TEXTS]
    return {
        "framed": [loaded(text).input_ids for text in TEXTS],
        "plain": plain,
        "decoded": [loaded.decode(ids) for ids in plain],
    }


def begin_with(token: str, id_: int) -> processors.PostProcessor:
    return processors.TemplateProcessing(
        single=f"{token} $A", pair=f"{token} $A {token} $B", special_tokens=[(token, id_)]
    )


def byte_level() -> dict[str, Any]:
    # Without a pattern, the merges cross every boundary that a pattern could draw.
    unsplit = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trained, merges = train(unsplit, pre.ByteLevel.alphabet(), 420)
    # No merges lead to the last token, so it shows whether merges are ignored.
    vocabulary = numbered([*sorted(trained, key=trained.__getitem__), "Ġwholeword"])
    gpt2 = pre.ByteLevel(add_prefix_space=False)
    splitters = {"smollm": pre.Sequence([pre.Digits(individual_digits=True), gpt2]), "olmo": gpt2}
    patterns = {"qwen2": QWEN2, "llama-bpe": LLAMA3, "gpt-4o": O200K, "tekken": TEKKEN}
    for name, pattern in patterns.items():
        splitters[name] = pre.Sequence([pre.Split(Regex(pattern), "isolated"), unsplit])

    expected, first = {}, len(vocabulary)
    for name, specials in SPECIALS.items():
        literals = ["<think>", "  ", "    "] if name == "olmo" else ["<think>"]
        tokens = [*vocabulary, *specials, *literals, "[PAD]0"]
        types = [1] * first + [3] * len(specials) + [4] * len(literals) + [5]
        keys = {"model": "gpt2", "pre": name, "merges": [" ".join(pair) for pair in merges]}
        roles = {"bos_token_id": first, "eos_token_id": first + 1}
        expected[f"{name}.gguf"] = ask_llama_cpp(write_gguf(name, tokens, types, keys | roles))
        if name not in splitters:
            continue
        is_like_llama3 = name in ("llama-bpe", "tekken")
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=is_like_llama3))
        tokenizer.pre_tokenizer, tokenizer.decoder = splitters[name], decoders.ByteLevel()
        tokenizer.add_special_tokens(specials)
        tokenizer.add_tokens(literals)
        config: dict[str, Any] = {"bos_token": specials[0], "eos_token": specials[1]}
        if name in ("qwen2", "olmo"):
            tokenizer.normalizer = normalizers.NFC()
        if is_like_llama3:
            steps = [processors.ByteLevel(), begin_with(specials[0], first)]
            tokenizer.post_processor = processors.Sequence(steps)
        if name == "qwen2":
            # These are left over from training, and one token is only in the configuration.
            tokenizer.enable_truncation(4)
            tokenizer.enable_padding(length=50)
            late = {"content": "<|unknown|>", "special": True, "normalized": False}
            config["added_tokens_decoder"] = {str(tokenizer.get_vocab_size()): late}
        expected[name] = ask_transformers(name, tokenizer, config)
    return expected


def sentencepiece() -> dict[str, Any]:
    trained, merges = train(pre.Metaspace(), [], 170)
    fixed = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    runs = ["▁" * length for length in (2, 4, 8, 5, 3, 6, 7)]
    vocabulary = numbered([*fixed, *sorted(trained, key=trained.__getitem__), *runs])
    types = [2, 3, 3] + [6] * 256 + [1] * (len(vocabulary) - len(fixed))
    # As in Llama 2, all runs of spaces have the same, lowest score.
    scores = [-1e9 if token in runs else -float(id_) for token, id_ in vocabulary.items()]
    expected = {}
    for name, extra in {"spm": {}, "spm-unprefixed": {"add_space_prefix": False}}.items():
        keys = {"model": "llama", "scores": scores, **extra}
        expected[f"{name}.gguf"] = ask_llama_cpp(write_gguf(name, list(vocabulary), types, keys))

    merges += [("▁", "▁"), ("▁▁", "▁▁"), ("▁▁", "▁")]
    for name in ("spm", "spm-metaspace"):
        model = models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
        tokenizer = Tokenizer(model)
        tokenizer.add_special_tokens(fixed[:3])
        tokenizer.post_processor = begin_with("<s>", 1)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
        config = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
        if name == "spm":
            marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
            tokenizer.normalizer = normalizers.Sequence(marks)
        else:
            tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
            config["tokenizer_class"] = "LlamaTokenizer"
        expected[name] = ask_transformers(name, tokenizer, config)
    return expected


def chats() -> list[tuple[str, str]]:
    tokenizer = AutoTokenizer.from_pretrained(HERE / "spm")
    options: dict[str, Any] = {"tokenize": False, "add_generation_prompt": True}
    return [
        (template, tokenizer.apply_chat_template(MESSAGES, chat_template=template, **options))
        for template in TEMPLATES
    ]


def main() -> None:
    tokenizers = byte_level() | sentencepiece()
    messages = [(message["role"], message["content"]) for message in MESSAGES]
    expected = {"texts": TEXTS, "tokenizers": tokenizers, "messages": messages, "chats": chats()}
    write_json(HERE / "expected.json", expected)


if __name__ == "__main__":
    main()
