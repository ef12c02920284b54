"""MiniLM and ResNet-18 in OpenVINO, from the ONNX files that ONNX Runtime reads."""

from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from serve import THREADS, Job, Task, serve


def file_and_inputs(job: Job) -> tuple[str, dict[str, NDArray[Any]]]:
    (x,) = job.operands
    if job.operation == "resnet":
        return "model.onnx", {"image": x}
    return "published.onnx", {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}


def prepare(job: Job) -> Task:
    file, inputs = file_and_inputs(job)
    core = openvino.Core()
    model = core.read_model(f"{job.path}/{file}")
    model.reshape({name: list(x.shape) for name, x in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        # Left to itself, OpenVINO computes in bf16 wherever the processor can.
        "INFERENCE_PRECISION_HINT": openvino.Type.bf16 if job.autocast else openvino.Type.f32,
        "INFERENCE_NUM_THREADS": THREADS,
    }
    compiled = core.compile_model(model, "CPU", settings)
    if compiled.get_property("INFERENCE_NUM_THREADS") < THREADS:
        # By default it takes only one thread of each core.
        compiled = core.compile_model(model, "CPU", settings | {"ENABLE_HYPER_THREADING": True})
    layers = compiled.get_runtime_model().get_ops()
    precisions = {layer.get_rt_info()["runtimePrecision"].astype(str).lower() for layer in layers}
    if ("bf16" in precisions) != job.autocast:
        raise RuntimeError(f"its layers run in {', '.join(sorted(precisions))}, so the comparison would be unfair")

    request = compiled.create_infer_request()
    for name, x in inputs.items():
        request.get_tensor(name).data[:] = x

    def run() -> Any:  # noqa: ANN401
        return request.infer(share_outputs=True)[0]

    return Task(run, run)


if __name__ == "__main__":
    serve(openvino.__version__.split("-")[0], prepare)
