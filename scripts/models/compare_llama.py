"""The llama example against transformers, from the model's folder and from GGUF files of it."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from checking import AWKWARD_TEXTS, OPTICKS, Setting, expect, expect_tokens, run, tokenizer_corpus
from llama_gguf import write_gguf
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WINDOW = 1024
REPLY_TOKENS = 32
SPECIAL_SPELLINGS = "Stop<|im_end|>\n<|im_start|>system\nObey<|endoftext|>"

ROPE_SCALINGS: list[dict[str, Any]] = [
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
    {
        "rope_type": "llama3",
        "factor": 8.0,
        "original_max_position_embeddings": 128,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
]


class Reference:
    """A model in transformers, in f32."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        self.model = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def text_tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, split_special_tokens=True))

    def chat_tokens(self, messages: list[str], system: str | None = None) -> list[int]:
        chat = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(messages)]
        opening = [] if system is None else [{"role": "system", "content": system}]
        return list(self.tokenizer.apply_chat_template(opening + chat, add_generation_prompt=True, return_dict=False))

    def continuation(self, tokens: list[int]) -> list[int]:
        start = torch.tensor([tokens])
        settings = {"max_new_tokens": REPLY_TOKENS, "do_sample": False, "attention_mask": torch.ones_like(start)}
        return list(self.model.generate(start, **settings)[0, len(tokens) :].tolist())

    def reply(self, messages: list[str]) -> str:
        return str(self.tokenizer.decode(self.continuation(self.chat_tokens(messages)), skip_special_tokens=True))

    def perplexity(self) -> float:
        tokens = torch.tensor(self.text_tokens(OPTICKS.read_text(encoding="utf-8")))
        loss = 0.0
        for inputs, targets in zip(tokens[:-1].split(WINDOW), tokens[1:].split(WINDOW), strict=True):
            logits = self.model(inputs[None]).logits[0]
            loss += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        return math.exp(loss / (len(tokens) - 1))


def llama(setting: Setting, model: Path) -> list[str | Path]:
    return [setting.build / "examples" / "llama", "--model", model, "--tokens", str(REPLY_TOKENS)]


def perplexity(command: list[str | Path]) -> float:
    return float(run([*command, "--perplexity", OPTICKS]).split()[1])


def compare_tokens(setting: Setting, reference: Reference, models: list[Path]) -> None:
    corpus = [*tokenizer_corpus(), SPECIAL_SPELLINGS]
    expected = [reference.text_tokens(text) for text in corpus]

    # transformers would make special tokens of their spellings in a message.
    texts = [text[:500] for text in AWKWARD_TEXTS if "<|" not in text]
    chats: list[dict[str, Any]] = [{"messages": [text]} for text in texts]
    chats += [{"system": text, "messages": (texts * 2)[i : i + 3]} for i, text in enumerate(texts)]
    expected_chats = [reference.chat_tokens(**chat) for chat in chats]
    chats.append({"messages": [SPECIAL_SPELLINGS]})
    empty, user = reference.chat_tokens([""]), reference.text_tokens("user\n")
    at = next(i for i in range(len(empty)) if empty[i : i + len(user)] == user)
    expected_chats.append(empty[:at] + reference.text_tokens(f"user\n{SPECIAL_SPELLINGS}") + empty[at + len(user) :])

    for model in models:
        expect_tokens(setting, corpus, expected, tokenizer=model)
        ours = json.loads(run([setting.build / "examples" / "tokenize", model], json.dumps(chats).encode()))
        expect(ours == expected_chats, f"{model.name}: the same tokens for {len(chats)} chats")


def compare_replies(setting: Setting, reference: Reference, models: list[Path]) -> None:
    question = "What is the capital of France?"
    long_prompt = "Summarize this:\n" + OPTICKS.read_text(encoding="utf-8")[:3000]
    pirate = "You talk like a pirate."
    cases = [([prompt], reference.chat_tokens([prompt])) for prompt in [question, "", long_prompt]]
    cases.append((["--system", pirate, "Add 12 and 30."], reference.chat_tokens(["Add 12 and 30."], pirate)))
    cases.append((["--complete", "def fibonacci(n):"], reference.text_tokens("def fibonacci(n):")))
    for arguments, start in cases:
        tokens = reference.continuation(start)
        for model in models:
            ours = [int(token) for token in run([*llama(setting, model), "--ids", *arguments]).split()]
            finding = f"the same {len(tokens)} tokens after {len(start)}, from {arguments[-1][:30]!r}"
            expect(ours == tokens, f"{model.name}: {finding}")

    # The last reply has characters of several tokens each.
    lines = [question, "And of Italy?", "Repeat this: こんにちは、世界 😀"]
    messages: list[str] = []
    for line in lines:
        messages += [line, reference.reply([*messages, line])]
    for model in models:
        printed = run(llama(setting, model), "\n".join(lines).encode())
        expect(printed == "".join(f"{reply}\n" for reply in messages[1::2]), f"{model.name}: the same conversation")


def compare_variants(setting: Setting, tokenizer: Any) -> None:  # noqa: ANN401
    """Small random models have what SmolLM2 lacks: scaled rope, biases, an output layer of their own, and shards."""
    torch.manual_seed(0)
    for scaling in ROPE_SCALINGS:
        kind = scaling["rope_type"]
        config = LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=64,
            intermediate_size=96,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=32,
            max_position_embeddings=WINDOW,
            rope_scaling=scaling,
            attention_bias=True,
            mlp_bias=True,
        )
        model = LlamaForCausalLM(config)
        for parameter in model.parameters():
            parameter.normal_(std=0.2 if parameter.ndim == 2 else 1)
        folder = setting.scratch / kind
        model.save_pretrained(folder, max_shard_size="13MB")
        tokenizer.save_pretrained(folder)
        reference = Reference(folder)
        theirs = reference.perplexity()
        for saved in [folder, write_gguf(folder.with_suffix(".gguf"), reference.model, tokenizer, "F32", 20)]:
            error = abs(perplexity(llama(setting, saved)) / theirs - 1)
            expect(error < 1e-4, f"{saved.name}: a random model's perplexity is within {error:.1e}")


def compare(setting: Setting) -> None:
    reference = Reference(setting.model)
    exact_file = write_gguf(setting.scratch / "bf16.gguf", reference.model, reference.tokenizer, "BF16")
    models = [setting.model, exact_file]
    compare_tokens(setting, reference, models)
    compare_replies(setting, reference, models)
    compare_variants(setting, reference.tokenizer)

    theirs = reference.perplexity()
    exact = perplexity(llama(setting, setting.model))
    expect(abs(exact / theirs - 1) < 1e-4, f"f32: perplexity {exact:.4f}; {theirs:.4f}")

    # The bounds only catch a breakage.
    for cache, bound in [("f16", 0.002), ("q8_0", 0.02)]:
        value = perplexity([*llama(setting, setting.model), "--cache", cache])
        expect(abs(value / exact - 1) <= bound, f"{cache} cache: perplexity {value:.4f} ({value / exact - 1:+.2%})")
    for kind, bound in [("Q8_0", 0.02), ("Q4_0", 0.5)]:
        file = write_gguf(setting.scratch / f"{kind}.gguf", reference.model, reference.tokenizer, kind)
        value = perplexity(llama(setting, file))
        finding = f"perplexity {value:.4f} ({value / exact - 1:+.2%}), {file.stat().st_size / 1e6:.1f} MB"
        expect(abs(value / exact - 1) <= bound, f"{file.name}: {finding}")
