"""JAX's `jit`."""

import os

import jax
from expressions import Expressions
from jax_transformer import training_task
from serve import THREADS, Job, Task, serve


def prepare(job: Job) -> Task:
    if job.operation == "transformer":
        return training_task(job)
    function = jax.jit(Expressions(jax.numpy, jax.lax.rsqrt, jax.vjp).function(job))
    # These are copies, so they have the alignment that XLA likes.
    operands = [jax.numpy.array(operand) for operand in job.operands]
    jax.block_until_ready(function(*operands))
    if job.gradients:
        return Task(lambda: jax.block_until_ready(function(*operands)), lambda: function(*operands)[0])
    return Task(lambda: function(*operands).block_until_ready(), lambda: function(*operands))


def main() -> None:
    # XLA sizes its thread pool when it starts. The calling thread works too, so only affinity makes the limit firm.
    os.environ["PJRT_NPROC"] = str(THREADS)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-THREADS:])
    jax.config.update("jax_platforms", "cpu")
    # Each call is waited for, so handing it to another thread would only add to its time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    serve(jax.__version__, prepare)


if __name__ == "__main__":
    main()
