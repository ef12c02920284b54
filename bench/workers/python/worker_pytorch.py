"""PyTorch in eager mode."""

import torch
from serve import THREADS, serve
from torch_transformer import training_task

if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    serve(f"{torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", training_task)
