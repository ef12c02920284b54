// The operators of attention in ONNX Runtime's own domain, which its optimizer and its model builder write.
#include <algorithm>
#include <functional>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/normalization.h"
#include "kiln/products.h"
#include "onnx/operators/families.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// A scale of zero stands for the default.
AttentionOptions contrib_options(const Call& c, const AnyTensor& bias) {
  AttentionOptions options = {.mask = bias};
  if (const float scale = c.attributes.number("scale", 0); scale != 0) options.scale = scale;
  return options;
}

/// Which keys are not padding. The mask has a flag for each key, or for each query and key, or else it has the ends of
/// the sequences, and perhaps then their starts.
AnyTensor unpadded_keys(const AnyTensor& mask, const AnyTensor& keys) {
  const std::int64_t batch = keys.dim(0);
  if (mask.rank() == 2) return mask.unsqueeze(1).unsqueeze(1) > 0;
  if (mask.rank() == 3) return mask.unsqueeze(1) > 0;
  if (mask.shape() == Shape{batch}) return keys_within(mask, keys);
  if (mask.shape() != Shape{2 * batch}) fail<ShapeError>("Kiln does not support a mask of shape {}", mask.shape());
  return keys_within(mask.narrow(0, 0, batch), keys) & !keys_within(mask.narrow(0, batch, batch), keys);
}

/// What Attention and MultiHeadAttention share. Their mask only lowers the scores of the padding.
AnyTensor attend_with_padding(const Call& c, const AnyTensor& queries, const AnyTensor& keys, const AnyTensor& values,
                              const AnyTensor& mask, std::int64_t past) {
  AttentionOptions options = contrib_options(c, c.optional(5));
  if (mask.has_value()) {
    const AnyTensor lowered = full(Shape{}, c.attributes.number("mask_filter_value", -10000), c.options(DType::f32));
    const AnyTensor penalty = where(unpadded_keys(mask, keys), 0, lowered);
    options.mask = options.mask.has_value() ? options.mask + penalty : penalty;
  }
  const std::int64_t length = queries.dim(2);
  if (c.attributes.flag("unidirectional") && length > 1) {
    if (past + length == keys.dim(2)) {
      options.causal = true;
    } else {
      // ONNX Runtime hides nothing from the last query, however many keys there are.
      const AnyTensor rows = arange(length, c.options(DType::i64)).unsqueeze(1);
      hide_keys(options, (arange(keys.dim(2), c.options(DType::i64)) <= rows + past) | (rows == length - 1));
    }
  }
  return join_heads(attention(queries, keys, values, options));
}

Outputs run_contrib_attention(const Call& c) {
  const AnyTensor projected = linear(c[0], c[1].transpose(), c.optional(2));
  const std::span<const std::int64_t> given = c.attributes.integers("qkv_hidden_sizes");
  const Integers widths = given.empty() ? Integers(3, projected.dim(-1) / 3) : Integers(given.begin(), given.end());
  if (widths.size() != 3 || projected.rank() != 3)
    fail<ShapeError>("it needs an input of rank 3, and three qkv_hidden_sizes if any");
  std::vector<AnyTensor> parts = split(projected, widths, 2);
  for (AnyTensor& part : parts) part = split_heads(part, c.attributes.integer("num_heads"));
  const AnyTensor keys = c.has(4) ? after_past(c[4].slice(0), parts[1]) : parts[1];
  const AnyTensor values = c.has(4) ? after_past(c[4].slice(1), parts[2]) : parts[2];
  return {attend_with_padding(c, parts[0], keys, values, c.optional(3), keys.dim(2) - parts[1].dim(2)),
          c.wants(1) ? Value(stack({keys, values})) : Value()};
}

Outputs run_multi_head_attention(const Call& c) {
  std::int64_t start = 0;
  const auto operand = [&](std::size_t index) {
    AnyTensor x = c[index];
    // Keys and values that are split into heads come from an earlier call, and have their bias already.
    if (c.has(3) && x.rank() == 3) {
      x = x + c[3].narrow(0, start, x.dim(2));
      start += x.dim(2);
    }
    return split_heads(x, c.attributes.integer("num_heads"));
  };
  const AnyTensor queries = operand(0);
  const AnyTensor keys = after_past(c.optional(6), operand(1));
  const AnyTensor values = after_past(c.optional(7), operand(2));
  return {attend_with_padding(c, queries, keys, values, c.optional(4), c.has(6) ? c[6].dim(2) : 0), keys, values};
}

/// The positions of `length` tokens, as [batch, length], where each item begins at its entry of `starts`.
AnyTensor positions_from(const AnyTensor& starts, std::int64_t length) {
  return starts.reshape({starts.size(), 1}) + arange(length, {.dtype = DType::i64, .device = starts.device()});
}

Outputs run_contrib_rotary_embedding(const Call& c) {
  const std::int64_t pairs = c[2].dim(1);
  const std::int64_t size = c.attributes.integer("rotary_embedding_dim", 0);
  std::int64_t heads = c.attributes.integer("num_heads", 0);
  if (size == 0 && pairs > 0) heads = c[0].dim(-1) / pairs / 2;
  const AnyTensor x = split_heads(c[0], heads);
  if ((size != 0 ? size : x.dim(3)) / 2 != pairs)
    fail<ShapeError>("the cosines are {}: they must have one column for each pair that turns", c[2].shape());
  const AnyTensor positions = c[1].rank() < 2 && c[1].size() == 1 ? positions_from(c[1], x.dim(2)) : c[1];
  const AnyTensor y =
      rotate_heads(x, embedding(positions, c[2]), embedding(positions, c[3]), c.attributes.flag("interleaved"));
  return c[0].rank() == 3 ? join_heads(y) : y;
}

bool are_all_equal(const Integers& numbers) {
  return std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end();
}

/// A cache of `capacity` places. Each item has its first `starts` entries of the past, the new ones, and then zeros.
AnyTensor written_cache(const AnyTensor& past, const AnyTensor& x, const Integers& starts, std::int64_t capacity) {
  const auto items = [&](std::int64_t first, std::int64_t count, std::int64_t start) {
    std::vector<AnyTensor> parts;
    if (start > 0) parts.push_back(past.narrow(0, first, count).narrow(2, 0, start));
    parts.push_back(x.narrow(0, first, count));
    if (const std::int64_t rest = capacity - start - x.dim(2); rest > 0)
      parts.push_back(zeros({count, x.dim(1), rest, x.dim(3)}, {.dtype = result_dtype_for(x), .device = x.device()}));
    return cat(parts, 2);
  };
  if (are_all_equal(starts)) return items(0, x.dim(0), starts.empty() ? 0 : starts[0]);
  std::vector<AnyTensor> caches;
  for (const std::int64_t start : starts) caches.push_back(items(std::ssize(caches), 1, start));
  return cat(caches);
}

/// The queries, keys and values of GroupQueryAttention, with its norms.
std::vector<AnyTensor> grouped_operands(const Call& c) {
  const std::int64_t heads = c.attributes.integer("num_heads");
  const std::int64_t key_heads = c.attributes.integer("kv_num_heads");
  if (std::min(heads, key_heads) < 1 || std::max(heads, key_heads) > 1 << 30)
    fail<ValueError>("it cannot have {} heads and {} key heads", heads, key_heads);
  std::vector<AnyTensor> parts =
      c.has(1) ? std::vector{split_heads(c[0], heads), split_heads(c[1], key_heads), split_heads(c[2], key_heads)}
               : split(split_heads(c[0], heads + 2 * key_heads), Integers{heads, key_heads, key_heads}, 1);
  if (parts[1].dim(2) != parts[0].dim(2)) fail<ShapeError>("there must be one new key for each query");
  const float epsilon = c.attributes.number("qk_norm_epsilon", 1e-6F);
  if (c.has(14)) parts[0] = rms_norm(parts[0], c[14], {.epsilon = c.attributes.number("q_norm_epsilon", epsilon)});
  if (c.has(15)) parts[1] = rms_norm(parts[1], c[15], {.epsilon = c.attributes.number("k_norm_epsilon", epsilon)});
  return parts;
}

Outputs run_group_query_attention(const Call& c) {
  std::vector<AnyTensor> parts = grouped_operands(c);
  AnyTensor& queries = parts[0];
  const std::int64_t length = queries.dim(2);
  const std::int64_t total = c.integer(6);
  const std::int64_t past = c.has(3) && c.has(4) ? c[3].dim(2) : 0;
  if (total < length || total - length > past)
    fail<ValueError>("total_sequence_length is {}, with {} new tokens and a past of {}", total, length, past);
  // A first prompt begins at zero and is padded on the right. Later tokens end at the last one of their item.
  const bool is_prompt = total == length;
  Integers starts = c.integers(5);
  if (std::ssize(starts) != queries.dim(0)) fail<ShapeError>("seqlens_k must have one entry for each item");
  const bool is_padded = is_prompt && std::ranges::count(starts, total - 1) != std::ssize(starts);
  for (std::int64_t& start : starts) {
    if (start >= total || start < (is_prompt ? 0 : length - 1))
      fail<ValueError>("seqlens_k has {}, with {} new tokens of {} in all", start, length, total);
    start = is_prompt ? 0 : start + 1 - length;
  }
  const AnyTensor offsets = host_vector(starts).to(c.device());

  if (c.attributes.flag("do_rotary")) {
    // For a first prompt, only the first of the given positions counts.
    const AnyTensor positions =
        c.has(9) && !is_prompt ? c[9] : positions_from(c.has(9) ? c[9].flatten().narrow(0, 0, 1) : offsets, length);
    const AnyTensor cosines = embedding(positions, c[7]);
    const AnyTensor sines = embedding(positions, c[8]);
    for (AnyTensor* x : {&queries, &parts[1]})
      *x = rotate_heads(*x, cosines, sines, c.attributes.flag("rotary_interleaved"));
  }
  const AnyTensor key_cache = written_cache(c.optional(3), parts[1], starts, std::max(past, total));
  const AnyTensor value_cache = written_cache(c.optional(4), parts[2], starts, std::max(past, total));
  const std::int64_t used = (starts.empty() ? 0 : std::ranges::max(starts)) + length;
  const AnyTensor keys = key_cache.narrow(2, 0, used);

  AttentionOptions options = contrib_options(c, c.has(10) ? c[10].narrow(-1, 0, used) : AnyTensor());
  if (const float cap = c.attributes.number("softcap", 0); cap > 0) options.soft_cap = cap;
  options.sinks = c.optional(11);
  if (!c.has(11) && c.attributes.integer("smooth_softmax", 0) == 1) options.sinks = zeros({1}, c.options(DType::f32));
  const std::int64_t window = c.attributes.integer("local_window_size", -1);
  const bool is_causal = c.attributes.flag("causal", true);
  const KeyBand band = {window > 0 ? window - 1 : -1, is_causal ? 0 : -1};
  if (is_padded || !is_causal) hide_keys(options, keys_within(c[5] + 1, keys));
  if (are_all_equal(starts)) {
    hide_outside(options, band, queries, keys, used - length);
  } else {
    hide_outside(options, band, queries, keys, offsets);
  }
  return {join_heads(attention(queries, keys, value_cache.narrow(2, 0, used), options)), key_cache, value_cache};
}

bool has_output(const Node& node, std::size_t index) {
  return index < node.outputs.size() && node.outputs[index] != no_value;
}

std::string contrib_attention_refusal(const Node& node) {
  if (node.attributes.flag("past_present_share_buffer")) return "past_present_share_buffer";
  return node.attributes.flag("do_rotary") ? "do_rotary" : "";
}

std::string multi_head_attention_refusal(const Node& node) {
  if (node.input(1) == no_value || node.input(2) == no_value) return "packed keys and values";
  if (node.input(8) != no_value || node.input(9) != no_value) return "a shared buffer";
  return has_output(node, 3) ? "the output qk" : "";
}

std::string group_query_attention_refusal(const Node& node) {
  const Attributes& attributes = node.attributes;
  if (attributes.text("k_quant_type", "NONE") != "NONE" || attributes.text("v_quant_type", "NONE") != "NONE")
    return "a quantized cache";
  if (attributes.flag("sliding_window_cache")) return "sliding_window_cache";
  const std::int64_t window = attributes.integer("local_window_size", -1);
  if (window == 0 || (window > 0 && !attributes.flag("causal", true))) return "this local_window_size";
  if (node.input(16) != no_value) return "query_seqlens";
  return has_output(node, 3) ? "the output output_qk" : "";
}

std::string contrib_rotary_embedding_refusal(const Node& node) {
  if (node.attributes.flag("is_packed_batching")) return "is_packed_batching";
  return node.attributes.number("scale", 1) != 1 ? "a scale" : "";
}

constexpr Operator contrib_attention_rows[] = {
    {.type = "com.microsoft.Attention",
     .since = 1,
     .run = run_contrib_attention,
     .attributes = "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
                   "rotary_embedding_dim scale unidirectional",
     .refusal = contrib_attention_refusal},
    {.type = "com.microsoft.MultiHeadAttention",
     .since = 1,
     .run = run_multi_head_attention,
     .attributes = "mask_filter_value num_heads scale unidirectional",
     .refusal = multi_head_attention_refusal},
    {.type = "com.microsoft.GroupQueryAttention",
     .since = 1,
     .run = run_group_query_attention,
     .attributes = "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
                   "num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache "
                   "smooth_softmax softcap v_quant_type",
     .settings = {5, 6},
     .statistics = {7, 8},
     .refusal = group_query_attention_refusal},
    {.type = "com.microsoft.RotaryEmbedding",
     .since = 1,
     .run = run_contrib_rotary_embedding,
     .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
     .statistics = {2, 3},
     .refusal = contrib_rotary_embedding_refusal},
};

}  // namespace

Family contrib_attention_operators() { return contrib_attention_rows; }

}  // namespace kiln::onnx
