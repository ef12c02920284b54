"""`kiln run` against ONNX Runtime, on published models and on networks from both of PyTorch's exporters."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from checking import OPTICKS, Setting, expect, run
from networks import language, pretrained, programs, vision
from networks.exports import Exports
from networks.network import Network
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image
from transformers import AutoTokenizer

Arrays = dict[str, Any]

NETWORKS = [*language.NETWORKS, *vision.NETWORKS, *programs.NETWORKS]

# Roundings add up like a random walk. In f32, a value has passed through at most some 2^20 of them, each of up to
# 2^-24: a few hundred layers that sum a few thousand terms. In f16, sums are kept in f32, so each node rounds once, by
# up to 2^-11, and there are at most 64 nodes.
TOLERANCES = {np.dtype(np.float32): 2**10 * 2**-24, np.dtype(np.float16): 8 * 2**-11}


class Model:
    """One file, in both engines."""

    def __init__(self, setting: Setting, path: Path) -> None:
        self.setting, self.path = setting, path
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Its optimizations would change what is computed: some of them approximate.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def ours(self, inputs: Arrays) -> list[Any]:
        given, saved = self.setting.scratch / "inputs.npz", self.setting.scratch / "outputs.npz"
        np.savez(given, **inputs)
        run([self.setting.build / "tools" / "kiln", "run", self.path, "--input", given, "--output", saved])
        with np.load(saved) as outputs:
            return [outputs[output.name] for output in self.session.get_outputs()]

    def theirs(self, inputs: Arrays) -> list[Any]:
        return list(self.session.run(None, inputs))


def distance(ours: Any, theirs: Any) -> float:  # noqa: ANN401
    """As a fraction of the largest magnitude. Only floats may differ at all."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return math.inf
    if np.array_equal(ours, theirs):
        return 0
    if theirs.dtype.kind != "f" or not np.isfinite([ours, theirs]).all():
        return math.inf
    return float(np.abs(ours.astype(np.float64) - theirs).max() / np.abs(theirs).max())


def expect_close(what: str, ours: list[Any], theirs: list[Any], gain: float = 1) -> None:
    distances = [distance(*pair) for pair in zip(ours, theirs, strict=True)]
    wrong = [i for i, output in enumerate(theirs) if distances[i] > gain * TOLERANCES.get(output.dtype, 0)]
    expect(not wrong, f"{what}: within {max(distances):.1e}" + (f", and outputs {wrong} differ" if wrong else ""))


def inputs_of(network: Network) -> Arrays:
    return {name: x.numpy() for name, x in network.inputs(as_exported=False).items()}


def compare_between_roundings(model: Model, inputs: Arrays) -> None:
    """Both engines quantize ONNX Runtime's activations, so their codes must be equal and their floats close."""
    proto, path = onnx.load(model.path), model.setting.scratch / "cut.onnx"
    nodes = [node for node in proto.graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = [name for node in nodes for name in (node.input[0], *node.output)]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(proto, path)
    theirs = Model(model.setting, path).theirs(inputs)
    values = dict(zip((output.name for output in proto.graph.output), theirs, strict=True))

    given = dict(inputs)
    for i, node in enumerate(nodes):
        name, x = f"activations_{i}", values[node.input[0]]
        given[name], node.input[0] = x, name
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, x.shape))
    onnx.save(proto, path)
    expect_close(f"{model.path.name}, cut at {len(nodes)} roundings", Model(model.setting, path).ours(given), theirs)


def compare_minilm(setting: Setting) -> None:
    tokenizer = AutoTokenizer.from_pretrained(setting.model / "sentence-transformers/all-MiniLM-L6-v2")
    sentences = OPTICKS.read_text(encoding="utf-8").split(". ")[:8]
    inputs = dict(tokenizer(sentences, padding=True, truncation=True, max_length=128, return_tensors="np"))
    folder = setting.model / "Xenova/all-MiniLM-L6-v2/onnx"
    plain, quantized = Model(setting, folder / "model.onnx"), Model(setting, folder / "model_quantized.onnx")
    [exact] = plain.theirs(inputs)
    expect_close("MiniLM", plain.ours(inputs), [exact])
    compare_between_roundings(quantized, inputs)

    # Left to themselves, the engines drift apart by up to what quantizing changes: a value that is halfway but for its
    # last bit gets the next code, which changes the roundings after it. Neither is then further from the plain model.
    real = inputs["attention_mask"] == 1
    ours, theirs, exact = quantized.ours(inputs)[0][real], quantized.theirs(inputs)[0][real], exact[real]
    pairs = [(ours, theirs), (ours, exact), (theirs, exact)]
    apart, our_error, their_error = (np.linalg.norm(a - b) / np.linalg.norm(exact) for a, b in pairs)
    expect(
        apart <= their_error and our_error <= 1.05 * their_error,
        f"quantized MiniLM: {apart:.1e} apart, and {our_error:.1e} from the plain one, beside {their_error:.1e}",
    )


def compare_resnet(setting: Setting, exports: Exports) -> None:
    photograph = load_sample_image("china.jpg").transpose(2, 0, 1)[None]
    inputs = {"image": np.ascontiguousarray((photograph - 115.0) / 58, dtype=np.float32)}
    for path in exports.files(pretrained.resnet(setting.model / "timm/resnet18.a1_in1k")):
        model = Model(setting, path)
        expect_close(path.parent.name, model.ours(inputs), model.theirs(inputs))


def compare_piper(setting: Setting) -> None:
    path = setting.model / "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    numbers = json.loads(path.with_suffix(".onnx.json").read_text(encoding="utf-8"))["phoneme_id_map"]
    phonemes = "^" + "_".join("ðə ɹˈeɪz ʌv lˈaɪt dˈɪfɚ ɪn dᵻɡɹˈiːz.") + "_$"
    tokens = np.array([[number for phoneme in phonemes for number in numbers[phoneme]]])
    # These scale the noise of the sound, the durations, and their noise.
    scales = np.array([0, 1, 0], dtype=np.float32)
    inputs = {"input": tokens, "input_lengths": np.array([tokens.size]), "scales": scales}
    model = Model(setting, path)
    theirs = model.theirs(inputs)
    # The voice amplifies its roundings: ONNX Runtime is itself 2e-4 from the same graph in f64. This allows -60 dB.
    expect_close(f"Piper, {theirs[0].size} samples", model.ours(inputs), theirs, gain=16)


def compare_decoder(setting: Setting, exports: Exports) -> None:
    """Each engine starts with an empty cache, and goes on with its own."""
    folder = setting.model / "HuggingFaceTB/SmolLM2-135M-Instruct"
    network, tokenizer = pretrained.decoder(folder), AutoTokenizer.from_pretrained(folder)
    model = Model(setting, exports.file(network, dynamo=False, opset=17))
    names, (_, *past) = zip(*inputs_of(network).items(), strict=True)
    our_cache = their_cache = [part[:, :, :0] for part in past]
    tokens = tokenizer("The colours of the rainbow are red,", return_tensors="np")["input_ids"]
    for step in range(5):
        ours = model.ours(dict(zip(names, [tokens, *our_cache], strict=True)))
        theirs = model.theirs(dict(zip(names, [tokens, *their_cache], strict=True)))
        tokens, our_cache, their_cache = theirs[0][:, -1:].argmax(-1), ours[1:], theirs[1:]
        expect_close(f"SmolLM2, step {step}, {tokenizer.decode(tokens[0])!r}", ours, theirs)


def compare_gradients(setting: Setting, network: Network, path: Path) -> None:
    """With PyTorch's. The exporters rename weights and transpose some, so they are paired by their values."""
    module, inputs = network.module(), network.inputs(as_exported=False)
    with torch.enable_grad():
        outputs = module(*inputs.values())
        (outputs[0] if isinstance(outputs, tuple) else outputs).square().mean().backward()
    given, saved = setting.scratch / "inputs.npz", setting.scratch / "gradients.safetensors"
    np.savez(given, **inputs_of(network))
    run([setting.build / "examples" / "onnx_gradients", path, given, saved])
    tensors = load_file(saved)

    ours, theirs = [], []
    for name, weight in module.named_parameters():
        if weight.grad is not None:
            found = [
                turn(tensors[key.replace("weight:", "gradient:")])
                for key, stored in tensors.items()
                for turn in ([torch.clone, torch.t] if stored.dim() == 2 else [torch.flatten])
                if key.startswith("weight:") and torch.equal(turn(stored).flatten(), weight.flatten())
            ]
            if not found:
                expect(False, f"{path.parent.name} has no trainable weight with the values of {name}")
            ours.append(sum(gradient.flatten() for gradient in found))
            theirs.append(weight.grad.flatten())
    what = f"{path.parent.name}, the gradients of {len(ours)} weights"
    expect_close(what, [torch.cat(ours).numpy()], [torch.cat(theirs).numpy()])


def compare(setting: Setting) -> None:
    onnxruntime.disable_telemetry_events()
    exports = Exports(setting.model / "onnx-exports")
    compare_minilm(setting)
    compare_resnet(setting, exports)
    compare_piper(setting)
    compare_decoder(setting, exports)
    for network in NETWORKS:
        inputs = inputs_of(network)
        for path in exports.files(network):
            model = Model(setting, path)
            expect_close(path.parent.name, model.ours(inputs), model.theirs(inputs))
            if network.name in ("bert", "llama", "diffusion", "vit"):
                compare_gradients(setting, network, path)
