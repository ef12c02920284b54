"""Networks for text and speech."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn, randint, randn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from networks.network import Choice, Composed, Inputs, Network

VOCABULARY = 100
SMALL: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def padded_tokens(n: Choice) -> Inputs:
    batch, length = n(2, 3), n(9, 21)
    mask = torch.arange(length) < length - 2 * torch.arange(batch)[:, None]
    return {"input_ids": randint(VOCABULARY, (batch, length)), "attention_mask": mask.long()}


def causal_mask(length: int, known: int = 0) -> Tensor:
    """The masks that transformers would make itself cannot be traced."""
    later = torch.arange(known + length) > torch.arange(known, known + length)[:, None]
    return torch.zeros(later.shape).masked_fill(later, torch.finfo(torch.float32).min)[None, None]


def encoder(make: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    return lambda: Composed(lambda m, tokens, mask: m.model(tokens, attention_mask=mask)[0], model=make())


def decoder_step(m: nn.Module, tokens: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
    """The logits, and then the keys and the values of each layer, which are the inputs of the next step."""
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    known, length = past[0].shape[2], tokens.shape[1]
    if torch.compiler.is_exporting():
        for part in past:
            torch._check(part.shape[2] == known)
    positions = torch.arange(known, known + length)
    logits = m.model(
        tokens,
        attention_mask=causal_mask(length, known),
        position_ids=positions[None],
        cache_position=positions,
        past_key_values=cache,
    ).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def decoder_inputs(layers: int, heads: int, width: int) -> Callable[[Choice], Inputs]:
    def draw(n: Choice) -> Inputs:
        names = [f"past.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
        past = {name: randn(n(2, 1), heads, n(5, 11), width) for name in names}
        return {"input_ids": randint(VOCABULARY, (n(2, 1), n(3, 4)))} | past

    return draw


def llama() -> nn.Module:
    config = transformers.LlamaConfig(**SMALL, num_key_value_heads=2)
    return Composed(decoder_step, model=transformers.LlamaForCausalLM(config))


def gpt2() -> nn.Module:
    config = transformers.GPT2Config(VOCABULARY, n_positions=64, n_embd=64, n_layer=2, n_head=4)
    return Composed(decoder_step, model=transformers.GPT2LMHeadModel(config))


def t5() -> nn.Module:
    config = transformers.T5Config(
        VOCABULARY, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, feed_forward_proj="gated-gelu"
    )
    return Composed(
        lambda m, tokens, mask, answer: m.model(tokens, mask, answer, use_cache=False).logits,
        model=transformers.T5ForConditionalGeneration(config),
    )


def whisper() -> nn.Module:
    sides = {
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
    }
    config = transformers.WhisperConfig(VOCABULARY, 20, d_model=32, max_source_positions=25, pad_token_id=0, **sides)

    def logits(m: nn.Module, features: Tensor, tokens: Tensor) -> Tensor:
        mask = causal_mask(tokens.shape[1])
        return m.model(features, decoder_input_ids=tokens, decoder_attention_mask=mask, use_cache=False).logits

    return Composed(logits, model=transformers.WhisperForConditionalGeneration(config))


def wav2vec2() -> nn.Module:
    config = transformers.Wav2Vec2Config(
        **SMALL, conv_dim=(16, 16, 16), conv_stride=(5, 2, 2), conv_kernel=(10, 3, 2), num_conv_pos_embeddings=16
    )
    return Composed(lambda m, sound: m.model(sound).logits, model=transformers.Wav2Vec2ForCTC(config))


def translate(m: nn.Module, source: Tensor, target: Tensor, padding: Tensor) -> Tensor:
    mask = causal_mask(target.shape[0])[0, 0]
    return m.model(source, target, tgt_mask=mask, tgt_is_causal=True, src_key_padding_mask=padding)


def packed(make: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    def run(m: nn.Module, x: Tensor, lengths: Tensor) -> Any:  # noqa: ANN401
        y, state = m.layers(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0], state

    return lambda: Composed(run, layers=make())


def sequences(n: Choice) -> Inputs:
    return {"x": randn(n(7, 12), n(3, 5), 10), "lengths": torch.tensor([4, n(7, 12), 1, 9, 2][: n(3, 5)])}


def spectrogram(m: nn.Module, sound: Tensor) -> Tensor:
    """The length is a power of two. At others, ONNX Runtime is off by some 100 times as much as Kiln."""
    pairs = torch.stft(sound, 128, 40, window=torch.hann_window(128), return_complex=False)
    return m.filters(pairs.square().sum(-1).log1p().transpose(1, 2))


NETWORKS = [
    Network(
        "bert",
        encoder(lambda: transformers.BertModel(transformers.BertConfig(**SMALL))),
        padded_tokens,
        (14, 17),
        (18, 23),
    ),
    Network("llama", llama, decoder_inputs(2, 2, 16), (14, 20), (18, 23)),
    Network("gpt2", gpt2, decoder_inputs(2, 4, 16)),
    Network(
        "deberta",
        encoder(
            lambda: transformers.DebertaV2Model(
                transformers.DebertaV2Config(
                    **SMALL, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
                )
            )
        ),
        padded_tokens,
        (12,),
        (),
    ),
    Network("t5", t5, lambda n: padded_tokens(n) | {"answer": randint(VOCABULARY, (n(2, 3), n(4, 6)))}, (14,)),
    Network(
        "whisper",
        whisper,
        lambda n: {"features": randn(n(2, 3), 20, 50), "tokens": randint(VOCABULARY, (n(2, 3), n(4, 7)))},
    ),
    Network("wav2vec2", wav2vec2, lambda n: {"sound": randn(n(2, 1), n(400, 1013))}, (14,)),
    # Tracing fixes the lengths in nn.MultiheadAttention, so only the batch changes.
    Network(
        "transformer",
        lambda: Composed(translate, model=nn.Transformer(32, 4, 1, 1, 48)),
        lambda n: {
            "source": randn(9, n(2, 3), 32),
            "target": randn(5, n(2, 3), 32),
            "padding": torch.arange(9) > torch.arange(n(2, 3))[:, None] + 5,
        },
    ),
    Network("packed_lstm", packed(lambda: nn.LSTM(10, 12, 2, bidirectional=True)), sequences, (11, 17), ()),
    Network("packed_gru", packed(lambda: nn.GRU(10, 12, 2, bidirectional=True)), sequences, (11, 17), ()),
    Network("lstm", lambda: nn.LSTM(10, 12, 2, batch_first=True), lambda n: {"x": randn(n(2, 3), 6, 10)}, (14,)),
    Network(
        "rnn", lambda: nn.RNN(10, 12, nonlinearity="relu"), lambda n: {"x": randn(n(4, 9), n(2, 3), 10)}, (13,), ()
    ),
    Network(
        "stft",
        lambda: Composed(spectrogram, filters=nn.Linear(65, 8)),
        lambda n: {"sound": randn(n(2, 3), n(400, 1013))},
    ),
]
