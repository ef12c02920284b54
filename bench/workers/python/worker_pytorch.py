"""PyTorch in eager mode."""

import torch
from serve import THREADS, Job, Task, serve
from torch_transformer import training_task


def prepare(job: Job) -> Task:
    if job.operation == "transformer":
        return training_task(job)
    from torch_lora import lora_task  # Importing transformers takes seconds.

    return lora_task(job)


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    serve(f"{torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", prepare)
