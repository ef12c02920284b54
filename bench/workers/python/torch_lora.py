"""The LoRA step of workers/kiln/lora.cpp in transformers with PEFT, eager or compiled."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from serve import Job, Task
from torch.nn.functional import cross_entropy
from transformers import LlamaForCausalLM, logging

TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def lora_step(job: Job, transform: Callable[[Any], Any]) -> Callable[[], float]:
    warnings.simplefilter("ignore", FutureWarning)  # PEFT uses names that transformers has deprecated.
    logging.disable_progress_bar()
    tokens, targets, *starts = map(torch.tensor, job.operands)
    rank = len(starts[0])
    # In bf16 the frozen weights are held that way, so that no step converts them.
    dtype = torch.bfloat16 if job.autocast else torch.float32
    base = LlamaForCausalLM.from_pretrained(job.path, dtype=dtype, attn_implementation="sdpa")
    model = get_peft_model(base, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=TARGETS)).train()
    for name, parameter in model.named_parameters():
        if "lora_A" in name:
            parameter.data.copy_(next(start for start in starts if start.shape == parameter.shape))
    # The layers share their compiled code. Compiling the whole model would take many minutes.
    for layer in base.model.layers:
        layer.forward = transform(layer.forward)
    loss_of = transform(lambda logits: cross_entropy(logits.flatten(0, 1).float(), targets.flatten()))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)

    def step() -> float:
        with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, enabled=job.autocast):
            loss = loss_of(model(tokens, use_cache=False).logits)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    step()
    return step


def lora_task(job: Job, transform: Callable[[Any], Any] = lambda function: function) -> Task:
    """`transform` may compile a function, and with it the backward pass."""
    step = (lambda: lora_step(job, transform)()) if job.operation == "lora from loading" else lora_step(job, transform)
    return Task(step, step)
