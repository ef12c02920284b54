"""Measures what Kiln's encoders and ggml's cost a language model. ggml decodes the blocks of both."""

import argparse
import ctypes
import tempfile
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import transformers
from checking import OPTICKS, expect, run

GGUF_TYPES = {"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14, "iq4_nl": 20, "iq4_xs": 23}
BLOCK = 256
WINDOWS, WINDOW = 5, 384


def pointer(x: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(x.data_ptr())


def kiln_blocks(kiln: Path, weights: Path, scheme: str) -> torch.Tensor:
    output = weights.with_name("blocks.safetensors")
    run([kiln, "convert", weights, output, "--quantize", scheme])
    return safetensors.torch.load(output.read_bytes())["weights"]


def ggml_blocks(ggml: ctypes.CDLL, weights: torch.Tensor, scheme: str) -> torch.Tensor:
    """Like Kiln, ggml gets no importance matrix."""
    row_bytes = ggml.ggml_row_size(GGUF_TYPES[scheme], ctypes.c_int64(BLOCK))
    blocks = torch.empty(len(weights), row_bytes, dtype=torch.uint8)
    start_and_shape = map(ctypes.c_int64, (0, *weights.shape))
    ggml.ggml_quantize_chunk(GGUF_TYPES[scheme], pointer(weights), pointer(blocks), *start_and_shape, None)
    return blocks


def decode(ggml: ctypes.CDLL, blocks: torch.Tensor, scheme: str) -> torch.Tensor:
    values = torch.empty(len(blocks), BLOCK)
    ggml[f"dequantize_row_{scheme.replace('_k', '_K')}"](
        pointer(blocks), pointer(values), ctypes.c_int64(values.numel())
    )
    return values


@dataclass(frozen=True)
class Quality:
    weight_error: float
    perplexity: float
    divergence: float

    def __str__(self) -> str:
        return f"weight error {self.weight_error:.2%}, perplexity {self.perplexity:.2f}, KL {self.divergence:.4f}"


class LanguageModel:
    def __init__(self, folder: Path, flatten: bool) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
        tokens = transformers.AutoTokenizer.from_pretrained(folder)(OPTICKS.read_text(encoding="utf-8"))["input_ids"]
        self.windows = torch.tensor(tokens[: WINDOWS * WINDOW]).view(WINDOWS, WINDOW)
        self.matrices = [x for x in self.model.parameters() if x.ndim == 2 and (flatten or x.shape[1] % BLOCK == 0)]
        self.weights = torch.nn.utils.parameters_to_vector(self.matrices).view(-1, BLOCK)
        self.exact = [self.log_probabilities(window) for window in self.windows]

    def log_probabilities(self, window: torch.Tensor) -> torch.Tensor:
        return self.model(window[None, :-1]).logits[0].log_softmax(-1)

    def quality_with(self, weights: torch.Tensor) -> Quality:
        torch.nn.utils.vector_to_parameters(weights.view(-1), self.matrices)
        loss = divergence = torch.tensor(0.0)
        for window, exact in zip(self.windows, self.exact, strict=True):
            found = self.log_probabilities(window)
            loss = loss + torch.nn.functional.nll_loss(found, window[1:]) / WINDOWS
            divergence = divergence + (exact.exp() * (exact - found)).sum(-1).mean() / WINDOWS
        error = ((weights - self.weights).square().sum() / self.weights.square().sum()).sqrt()
        return Quality(float(error), float(loss.exp()), float(divergence))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", type=Path)
    parser.add_argument("ggml", type=ctypes.CDLL)
    parser.add_argument("model", type=Path)
    parser.add_argument("schemes", nargs="*")
    parser.add_argument("--unflattened", action="store_true")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.schemes) - set(GGUF_TYPES):
        parser.error(f"{min(unknown)} is none of {', '.join(GGUF_TYPES)}")

    torch.set_grad_enabled(False)
    model = LanguageModel(arguments.model, flatten=not arguments.unflattened)
    print(f"f32: {model.quality_with(model.weights)}", flush=True)
    worse = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "weights.safetensors"
        safetensors.torch.save_file({"weights": model.weights}, path)
        for scheme in arguments.schemes or GGUF_TYPES:
            both = (kiln_blocks(arguments.kiln, path, scheme), ggml_blocks(arguments.ggml, model.weights, scheme))
            ours, theirs = (model.quality_with(decode(arguments.ggml, blocks, scheme)) for blocks in both)
            print(f"{scheme}, Kiln: {ours}\n{scheme}, ggml: {theirs}", flush=True)
            if ours.perplexity > 1.01 * theirs.perplexity:
                worse.append(scheme)
    expect(not worse, f"types whose perplexity is more than 1% above ggml's: {', '.join(worse) or 'none'}")


if __name__ == "__main__":
    main()
