"""The main loop of a worker in Python. It answers the requests of channel.h, as workers/serve.cpp does."""

import json
import socket
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A worker serves one thread count, which is its only argument.
THREADS = int(sys.argv[1])

DESCRIPTOR = 3
COUNT = struct.Struct("N")
DTYPES = {0: np.float32, 1: np.float64, 4: np.int64}


class Command(IntEnum):
    VERSION = 0
    PREPARE = 1
    RESULT = 2
    TIME = 3
    BYTES = 4


@dataclass
class Job:
    """The members of job.h that these workers need."""

    operation: str
    operands: list[NDArray[Any]]
    setting: int
    gradients: bool
    autocast: bool
    path: str


@dataclass
class Task:
    # Does the work once, and waits for it. This is what is timed.
    run: Callable[[], object]
    # Does the same, and returns what is compared with Kiln's result.
    result: Callable[[], ArrayLike]


def read_block(channel: BinaryIO, item_size: int) -> bytes:
    (count,) = COUNT.unpack(channel.read(COUNT.size))
    return channel.read(count * item_size)


def make_operand(recipe: dict[str, Any], values: bytes) -> NDArray[Any]:
    if recipe["type"] not in DTYPES or recipe["axes"] or recipe["step"] != 1:
        raise ValueError("it takes only row-major operands of f32, f64 or i64")
    return np.frombuffer(values, np.float32).astype(DTYPES[recipe["type"]]).reshape(recipe["shape"])


def time_calls(run: Callable[[], object], seconds: float) -> float:
    """The mean time of as many calls as fill `seconds`. The batches grow so that the clock is seldom read."""
    start, calls = time.perf_counter(), 0
    while True:
        batch = calls // 4 + 1
        for _ in range(batch):
            run()
        calls += batch
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return elapsed / calls


def time_of(task: Task, seconds: float) -> float:
    """Waking threads and filling caches is lost in a long call, so there the warm-up serves as the sample."""
    warm_up = time_calls(task.run, seconds / 4)
    return warm_up if warm_up > 0.1 else time_calls(task.run, seconds * 3 / 4)


def status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text(encoding="ascii").splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def peak_growth(task: Task) -> int:
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # It resets the peak of resident memory.
    before = status_bytes("VmRSS:")
    task.run()
    return status_bytes("VmHWM:") - before


def serve(version: str, prepare: Callable[[Job], Task]) -> None:
    connection = socket.socket(fileno=DESCRIPTOR)
    channel = connection.makefile("rb")
    task = None
    while channel.peek(1):
        request = json.loads(read_block(channel, 1))
        job = request["job"]
        blocks = [read_block(channel, 4) for _ in job["operands"]]
        reply = {"error": "", "text": "", "number": 0.0}
        values = np.empty(0, np.float32)
        try:
            match Command(request["command"]), task:
                case Command.VERSION, _:
                    reply["text"] = version
                case Command.PREPARE, _:
                    task = None
                    job["operands"] = list(map(make_operand, job["operands"], blocks))
                    task = prepare(Job(**{field.name: job[field.name] for field in fields(Job)}))
                case Command.RESULT, Task() as prepared:
                    values = np.asarray(prepared.result(), np.float32)
                case Command.TIME, Task() as prepared:
                    reply["number"] = time_of(prepared, request["seconds"])
                case Command.BYTES, Task() as prepared:
                    reply["number"] = peak_growth(prepared)
                case _:
                    raise ValueError("no job has been prepared")
        except Exception as error:
            reply["error"] = f"{type(error).__name__}: {error}"
        text = json.dumps(reply).encode()
        connection.sendall(COUNT.pack(len(text)) + text + COUNT.pack(values.size) + values.tobytes())
