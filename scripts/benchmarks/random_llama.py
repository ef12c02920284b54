"""Writes the benchmark's Llama, which has the layers of Llama 3.2 1B and random weights, in llama.cpp's formats.

Usage: random_llama.py LIBLLAMA FOLDER FORMAT...

Quantizing the whole model would take up to minutes for each format. So llama.cpp quantizes one whose matrices have only
a few rows, and with that chooses the type of each. Every block of a whole matrix is then drawn from those rows.
"""

import ctypes
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

LAYERS, WIDTH, MLP_WIDTH, HEADS, KEY_HEADS, VOCABULARY = 4, 2048, 8192, 32, 8, 8192
KEY_WIDTH = WIDTH // HEADS * KEY_HEADS
SAMPLED_ROWS = 16

LAYER_MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KEY_WIDTH, WIDTH),
    "attn_v": (KEY_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (MLP_WIDTH, WIDTH),
    "ffn_up": (MLP_WIDTH, WIDTH),
    "ffn_down": (WIDTH, MLP_WIDTH),
}
MATRICES = {f"{name}.weight": (VOCABULARY, WIDTH) for name in ("token_embd", "output")} | {
    f"blk.{layer}.{name}.weight": shape for layer in range(LAYERS) for name, shape in LAYER_MATRICES.items()
}
NORMS = ["output_norm.weight", *(f"blk.{i}.{name}_norm.weight" for i in range(LAYERS) for name in ("attn", "ffn"))]

# By name, the values or the bytes of a tensor, and its type.
Tensors = dict[str, tuple[NDArray[Any], Any]]


class Importance(ctypes.Structure):
    """`llama_model_imatrix_data` of llama.h."""

    _fields_ = [("name", ctypes.c_char_p), ("data", ctypes.POINTER(ctypes.c_float)), ("size", ctypes.c_size_t)]


class QuantizeParameters(ctypes.Structure):
    """`llama_model_quantize_params` of llama.h, in the pinned version."""

    _fields_ = [
        *((name, ctypes.c_int) for name in ("nthread", "ftype", "output_tensor_type", "token_embedding_type")),
        *((name, ctypes.c_bool) for name in ("allow_requantize", "quantize_output_tensor", "only_copy", "pure")),
        *((name, ctypes.c_bool) for name in ("keep_split", "dry_run")),
        ("imatrix", ctypes.POINTER(Importance)),
        *((name, ctypes.c_void_p) for name in ("kv_overrides", "tt_overrides", "prune_layers")),
        ("max_buf_size", ctypes.c_size_t),
    ]


def print_errors(level: int, text: bytes, _: object) -> None:
    if level == 4:  # GGML_LOG_LEVEL_ERROR
        sys.stderr.buffer.write(text)


def write(path: Path, tensors: Tensors) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(MLP_WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_rope_dimension_count(WIDTH // HEADS)
    writer.add_rope_freq_base(500_000)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def sample_tensors() -> Tensors:
    """The embedding has a deviation of 1, and each other matrix keeps the deviation of its input."""
    generator = np.random.default_rng(1)
    tensors = {name: generator.uniform(0.5, 1.5, WIDTH) for name in NORMS}
    for name, (_, columns) in MATRICES.items():
        deviation = 1 if name == "token_embd.weight" else columns**-0.5
        tensors[name] = generator.normal(0, deviation, (SAMPLED_ROWS, columns))
    return {name: (values.astype(np.float32), gguf.GGMLQuantizationType.F32) for name, values in tensors.items()}


def quantize(llama: ctypes.CDLL, source: Path, destination: Path, file_format: str) -> None:
    llama.llama_model_quantize_default_params.restype = QuantizeParameters
    parameters = llama.llama_model_quantize_default_params()
    # llama.cpp gives MXFP4 only to mixtures of experts, unless it is told to use one type throughout.
    parameters.pure = file_format == "MXFP4"
    parameters.ftype = gguf.LlamaFileType["MOSTLY_" + file_format.replace("MXFP4", "MXFP4_MOE")]
    if file_format.startswith(("IQ1", "IQ2")):
        # These demand an importance for each column. An empty entry ends the list.
        ones = (ctypes.c_float * MLP_WIDTH)(*[1] * MLP_WIDTH)
        entries = [Importance(name.encode(), ones, columns) for name, (_, columns) in MATRICES.items()]
        parameters.imatrix = (Importance * (len(entries) + 1))(*entries)
    if llama.llama_model_quantize(bytes(source), bytes(destination), ctypes.byref(parameters)) != 0:
        sys.exit(f"error: llama.cpp could not quantize to {file_format}")


def whole_tensors(sample: Path) -> Tensors:
    generator = np.random.default_rng(2)
    tensors = {}
    for tensor in gguf.GGUFReader(sample).tensors:
        values = np.array(tensor.data)
        if tensor.name in MATRICES:
            rows, columns = MATRICES[tensor.name]
            block_size, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
            blocks = values.view(np.uint8).reshape(-1, block_bytes)
            choices = generator.integers(len(blocks), size=(rows, columns // block_size))
            values = blocks.take(choices, axis=0).reshape(rows, -1)
        tensors[tensor.name] = (values, tensor.tensor_type)
    return tensors


def main() -> None:
    llama, folder = ctypes.CDLL(sys.argv[1]), Path(sys.argv[2])
    logger = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(print_errors)
    llama.llama_log_set(logger, None)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        exact, sample, whole = (Path(scratch, name) for name in ("exact", "sample", "whole"))
        write(exact, sample_tensors())
        for file_format in sys.argv[3:]:
            quantize(llama, exact, sample, file_format)
            write(whole, whole_tensors(sample))
            whole.replace(folder / f"{file_format}.gguf")


if __name__ == "__main__":
    main()
