"""NumPy's functions, writing into memory that is already there."""

from functools import partial

import numpy as np
from serve import Job, Task, serve


def prepare(job: Job) -> Task:
    run = partial(getattr(np, job.operation), *job.operands, out=np.empty_like(job.operands[0]))
    return Task(run, run)


if __name__ == "__main__":
    serve(np.__version__, prepare)
