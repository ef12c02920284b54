"""Writes a Llama that has SmolLM2's tokenizer as a GGUF file, in the layout that llama.cpp reads."""

import json
from pathlib import Path
from typing import Any

import gguf




def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any) -> None:  # noqa: ANN401
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    added = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if i in added else gguf.TokenType.NORMAL for i in range(len(tokens))])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def add_rope(writer: gguf.GGUFWriter, model: Any) -> None:  # noqa: ANN401
    config = model.config
    rope = getattr(config, "rope_parameters", None) or {"rope_theta": config.rope_theta, **(config.rope_scaling or {})}
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    kind = rope.get("rope_type")
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if kind == "llama3":
        scaled = model.model.rotary_emb.inv_freq
        plain = scaled.new_tensor([rope["rope_theta"] ** (-i / len(scaled)) for i in range(len(scaled))])
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def write_gguf(path: Path, model: Any, tokenizer: Any, matrices: str, part_tensors: int = 0) -> Path:  # noqa: ANN401
    """Stores the matrices in the named type, in parts if `part_tensors` is given. Returns the first file."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=part_tensors)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    add_rope(writer, model)
    add_tokenizer(writer, tokenizer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        if ".q_proj." in name or ".k_proj." in name:
            # llama.cpp turns neighbouring rows of a head together, and transformers the rows of its two halves.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType[matrices if tensor.ndim == 2 else "F32"]
        stored = gguf.quantize(tensor.detach().float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored, raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(writer.format_shard_names(path)[0])
