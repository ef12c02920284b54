"""The lora example against transformers with PEFT, from the same first adapter and on the same batches."""

import math
from pathlib import Path

import numpy as np
import torch
from checking import OPTICKS, Setting, expect, run
from peft import PeftModel
from transformers import LlamaForCausalLM, PreTrainedTokenizerFast, logging

STEPS = 10
BATCH = 2
LENGTH = 64
RATE = 1e-3
PROMPT = "And if Natural Philosophy in all its Parts, by pursuing this Method, shall at length be perfected"


def with_adapter(setting: Setting, adapter: Path) -> PeftModel:
    base = LlamaForCausalLM.from_pretrained(setting.model, dtype=torch.float32)
    return PeftModel.from_pretrained(base, adapter, is_trainable=True)


def train(setting: Setting, adapter: Path, steps: int, scheme: str = "none") -> list[float]:
    sizes = ["--steps", steps, "--batch", BATCH, "--length", LENGTH, "--learning-rate", RATE, "--quantize", scheme]
    printed = run([*setting.example("lora"), OPTICKS, "--in-order", "--output", adapter, *map(str, sizes)])
    return [float(line.split("loss")[1].split()[0]) for line in printed.splitlines() if line.startswith("step ")]


def reference_losses(model: PeftModel, tokens: list[int]) -> list[float]:
    leaves = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(leaves, weight_decay=0)
    losses = []
    for step, batch in enumerate(torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH).split(BATCH)[:STEPS]):
        with torch.enable_grad():
            logits = model(batch[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(leaves, 1)
        optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * step / STEPS)) / 2  # Too few for a warm-up.
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def compare_logits(setting: Setting, model: PeftModel, adapter: Path, tokens: list[int], finding: str) -> None:
    file = setting.scratch / "logits.npy"
    run([*setting.example("llama"), "--adapter", adapter, "--logits", file, PROMPT])
    theirs = model.eval()(torch.tensor([tokens])).logits[0]
    with model.disable_adapter():
        effect = (model(torch.tensor([tokens])).logits[0] - theirs).abs().max().item()
    error = (torch.from_numpy(np.load(file)) - theirs).abs().max().item()
    expect(error < 1e-3 < 1 < effect, f"{finding}: logits within {error:.1e}, where it moves them by {effect:.1f}")


def compare(setting: Setting) -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(setting.model)
    first, trained, of_peft = (setting.scratch / name for name in ["first", "trained", "peft"])

    train(setting, first, 0)
    ours = train(setting, trained, STEPS)
    model = with_adapter(setting, first)
    theirs = reference_losses(model, tokenizer.encode(OPTICKS.read_text(encoding="utf-8")))
    error = max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True))
    expect(error < 1e-4, f"the first {STEPS} losses, from {ours[0]:.4f} to {ours[-1]:.4f}, are within {error:.1e}")

    prompt = tokenizer.encode(PROMPT)
    model.save_pretrained(of_peft)
    compare_logits(setting, model, of_peft, prompt, "PEFT's adapter in Kiln")
    compare_logits(setting, with_adapter(setting, trained), trained, prompt, "Kiln's adapter in PEFT")

    # The bound only catches a breakage.
    quantized = train(setting, setting.scratch / "q8_0", STEPS, "q8_0")
    error = max(abs(a / b - 1) for a, b in zip(quantized, ours, strict=True))
    expect(error < 0.02, f"q8_0: the losses are within {error:.1%} of those")
