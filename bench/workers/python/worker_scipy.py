"""SciPy's Fourier transforms, on as many workers as Kiln has threads."""

from functools import partial

import numpy as np
import scipy
from serve import THREADS, Job, Task, serve


def prepare(job: Job) -> Task:
    run = partial(getattr(scipy.fft, job.operation), *job.operands, workers=THREADS)
    return Task(run, lambda: run().view(np.float32))


if __name__ == "__main__":
    serve(scipy.__version__, prepare)
