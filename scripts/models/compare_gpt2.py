"""The gpt2 example against transformers, and what quantizing does to its perplexity and memory."""

import math
from pathlib import Path
from typing import Any

import torch
from checking import OPTICKS, Setting, expect, expect_tokens, run, tokenizer_corpus
from transformers import GPT2LMHeadModel, PreTrainedTokenizerFast

END_OF_TEXT = 50256
CONTEXT = 1024
CACHE_BYTES_PER_TOKEN = 12 * 2 * 768 * 4


def perplexity(command: list[str | Path]) -> float:
    return float(run([*command, "--perplexity", OPTICKS]).split()[1])


def reference_perplexity(model: Any, document: list[int]) -> float:  # noqa: ANN401
    tokens = torch.tensor([END_OF_TEXT, *document])
    loss = 0.0
    for inputs, targets in zip(tokens[:-1].split(CONTEXT), tokens[1:].split(CONTEXT), strict=True):
        loss += torch.nn.functional.cross_entropy(model(inputs[None]).logits[0], targets, reduction="sum").item()
    return math.exp(loss / len(document))


def compare(setting: Setting) -> None:
    gpt2 = setting.example("gpt2")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(setting.model / "tokenizer.json"))
    model = GPT2LMHeadModel.from_pretrained(setting.model)
    corpus = tokenizer_corpus()
    expect_tokens(setting, corpus, tokenizer(corpus)["input_ids"])

    document = tokenizer.encode(OPTICKS.read_text(encoding="utf-8"))
    long_prompt = tokenizer.decode(document[: CONTEXT - 24])
    # The third continues with characters of several tokens each, and the last soon ends the text.
    prompts = ["The capital of France is", "", "こんにちは、世界", long_prompt, "All rights reserved. Privacy Policy"]
    for prompt in prompts:
        start = torch.tensor([tokenizer.encode(prompt) or [END_OF_TEXT]])
        settings = {"max_new_tokens": 24, "do_sample": False, "pad_token_id": END_OF_TEXT}
        tokens = model.generate(start, attention_mask=torch.ones_like(start), **settings)[0].tolist()
        tokens = [token for token in tokens if token != END_OF_TEXT]
        ours = [int(token) for token in run([*gpt2, "--tokens", "24", "--ids", prompt]).split()]
        expect(ours == tokens, f"f32: the same {len(tokens)} tokens from {prompt[:30]!r}")
        if not prompt.isascii() and prompt != long_prompt:
            expect(run([*gpt2, "--tokens", "24", prompt]) == tokenizer.decode(tokens) + "\n", "f32: and the same text")

    # Past its context the example goes on from the last half of it.
    ours = [int(token) for token in run([*gpt2, "--tokens", "28", "--ids", long_prompt]).split()]
    slid = [
        int(model(torch.tensor([ours[CONTEXT // 2 + 1 : end]])).logits[0, -1].argmax())
        for end in range(CONTEXT + 1, len(ours))
    ]
    expect(len(slid) == 3 and ours[CONTEXT + 1 :] == slid, "f32: the same tokens past the context")

    def sample(seed: int, top_k: int) -> str:
        return run([*gpt2, "--temperature", "0.9", "--top-k", str(top_k), "--seed", str(seed), prompts[0]])

    expect(sample(1, 40) == sample(1, 40) != sample(2, 40), "f32: samples follow the seed")
    expect(sample(1, 1) == run([*gpt2, prompts[0]]), "f32: sampling among one token is greedy")

    exact, theirs = perplexity(gpt2), reference_perplexity(model, document)
    expect(abs(exact / theirs - 1) < 1e-4, f"f32: perplexity {exact:.4f} over {len(document)} tokens; {theirs:.4f}")

    # The bound for q4_0 only catches a breakage.
    for scheme, bound in [("q8_0", 0.02), ("q4_0", 0.5)]:
        weights = setting.scratch / f"{scheme}.safetensors"
        run([*gpt2, "--quantize", scheme, "--save", weights])
        value = perplexity([*gpt2, "--weights", weights])
        finding = f"perplexity {value:.4f} ({value / exact - 1:+.2%}), {weights.stat().st_size / 1e6:.1f} MB"
        expect(abs(value / exact - 1) <= bound, f"{scheme}: {finding}")

    # The kernel's own count for a child would start from this process's size.
    weights, report = setting.scratch / "q8_0.safetensors", setting.scratch / "peak"
    for prompt in [prompts[0], long_prompt]:
        run(["time", "--format=%M", "--output", report, *gpt2, "--weights", weights, "--tokens", "24", prompt])
        length = len(tokenizer.encode(prompt)) + 24
        peak, cache = int(report.read_text()) * 1024, length * CACHE_BYTES_PER_TOKEN
        ratio = (peak - cache) / weights.stat().st_size
        finding = f"{peak / 1e6:.1f} MB, which is {cache / 1e6:.1f} MB of cache and {ratio:.2f} times the weights"
        expect(ratio <= 1.3, f"q8_0: {length} tokens peak at {finding}")
