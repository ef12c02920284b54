"""`torch.compile`, with its default back end, Inductor."""

import ctypes
import os
import sys
from functools import partial
from pathlib import Path

import torch
from expressions import Expressions
from serve import THREADS, Job, Task, serve
from torch_transformer import training_task

OPTIONS = {
    # Compiling in other processes would go on while this one is stopped.
    "compile_threads": 1,
    # The guards have checked the shapes already.
    "size_asserts": False,
    # As an option, the count is part of the key of the compiled code in Inductor's cache.
    "cpp.threads": THREADS,
    # Multiplications and additions may fuse, as they do in XLA.
    "cpp.enable_floating_point_contract_flag": "fast",
}


compile_whole = partial(torch.compile, fullgraph=True, dynamic=False, options=OPTIONS)


def expression_task(job: Job) -> Task:
    function = Expressions(torch, torch.rsqrt, torch.func.vjp).function(job)
    run = partial(compile_whole(function), *map(torch.tensor, job.operands))
    run()
    return Task(run, (lambda: run()[0]) if job.gradients else run)


def prepare(job: Job) -> Task:
    from torch._inductor import metrics

    torch.compiler.set_stance("default")
    torch.compiler.reset()
    metrics.reset()
    if job.operation == "lora":
        from torch_lora import lora_task  # Importing transformers takes seconds.

        task = lora_task(job, compile_whole)
    else:
        task = training_task(job, compile_whole) if job.operation == "transformer" else expression_task(job)
    if not metrics.generated_cpp_vec_kernel_count:
        raise RuntimeError("Inductor has not vectorized its loops, so the comparison would be unfair")
    torch.compiler.set_stance(skip_guard_eval_unsafe=True)
    return task


def main() -> None:
    prefix = Path(sys.prefix)
    # conda-forge's PyTorch keeps SLEEF in a library that Inductor does not link. Without it, Inductor's trial of the
    # vector instructions fails, in a process of its own, and it silently writes scalar loops.
    os.environ["LD_PRELOAD"] = str(prefix / "lib" / "libsleef.so")
    ctypes.CDLL(os.environ["LD_PRELOAD"], ctypes.RTLD_GLOBAL)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(prefix / "inductor")
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)  # This has no bearing on `vjp`.
    serve(f"{torch.__version__} ({torch.backends.cpu.get_cpu_capability()})", prepare)


if __name__ == "__main__":
    main()
