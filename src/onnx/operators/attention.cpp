// The standard operators of softmax attention, and rotary embeddings.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "kiln/reduction.h"
#include "kiln/softmax.h"
#include "kiln/trigonometry.h"
#include "onnx/operators/families.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

double score_scale(const Call& c, const AnyTensor& queries) {
  if (c.attributes.has("scale")) return c.attributes.number("scale");
  return 1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(queries.dim(-1), 1)));
}

/// Sums are never narrower than f32, whatever the node allows.
DType score_dtype(const Call& c, const AnyTensor& queries) {
  const bool asks_for_f64 =
      c.attributes.has("softmax_precision") && dtype_named(c.attributes.integer("softmax_precision")) == DType::f64;
  return asks_for_f64 || queries.dtype() == DType::f64 ? DType::f64 : DType::f32;
}

AnyTensor scaled_scores(const Call& c, const AnyTensor& queries, const AnyTensor& keys) {
  return matmul(queries.to(score_dtype(c, queries)), repeat_heads(keys, queries.dim(1)).transpose()) *
         score_scale(c, queries);
}

/// A mask that is too short hides the keys past its end. Before opset 24, one with a single column serves all keys.
AnyTensor mask_for_all_keys(const Call& c, std::int64_t keys) {
  if (!c.has(3)) return {};
  AnyTensor mask = c[3].kind() == Int ? c[3].to(DType::f32) : c[3];
  if (mask.rank() == 0 || mask.dim(-1) >= keys || (mask.dim(-1) == 1 && c.opset() < 24)) return mask;
  Shape rest = mask.shape();
  rest.back() = keys - mask.dim(-1);
  const TensorOptions like = {.dtype = result_dtype_for(mask), .device = mask.device()};
  return cat({mask, mask.kind() == Bool ? AnyTensor(full(rest, false, like)) : full(rest, hidden_score, like)}, -1);
}

/// The fourth output of Attention: the scores after the scale, the cap, the mask or the softmax.
AnyTensor scores_at_stage(const Call& c, const AnyTensor& queries, const AnyTensor& keys,
                          const AttentionOptions& options) {
  const std::int64_t stage = c.attributes.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) fail<ValueError>("qk_matmul_output_mode is {}: it must be from 0 to 3", stage);
  AnyTensor scores = scaled_scores(c, queries, keys);
  if (stage >= 1 && options.soft_cap) scores = tanh(scores / *options.soft_cap) * *options.soft_cap;
  if (stage >= 2 && options.mask.has_value())
    scores = options.mask.kind() == Bool ? where(options.mask, scores, hidden_score) : scores + options.mask;
  if (stage == 3) scores = where(all(scores == hidden_score, 3, keepdim), 0, softmax(scores, 3));
  return scores;
}

Outputs run_attention(const Call& c) {
  if (c.has(4) != c.has(5)) fail<ValueError>("past_key and past_value must be given together");
  if (c.has(4) && c.has(6)) fail<ValueError>("nonpad_kv_seqlen cannot be given with past_key");
  const AnyTensor queries = split_heads(c[0], c.attributes.integer("q_num_heads", 0));
  const AnyTensor keys = after_past(c.optional(4), split_heads(c[1], c.attributes.integer("kv_num_heads", 0)));
  const AnyTensor values = after_past(c.optional(5), split_heads(c[2], c.attributes.integer("kv_num_heads", 0)));

  AttentionOptions options = {.mask = mask_for_all_keys(c, keys.dim(2)), .scale = score_scale(c, queries)};
  if (const float cap = c.attributes.number("softcap", 0); cap > 0) options.soft_cap = cap;
  const KeyBand band = {c.attributes.integer("left_window_size", -1),
                        c.attributes.flag("is_causal") ? 0 : c.attributes.integer("right_window_size", -1)};
  const std::int64_t past = c.has(4) ? c[4].dim(2) : 0;
  if (c.has(6)) {
    hide_outside(options, band, queries, keys, c[6] - queries.dim(2));
    hide_keys(options, keys_within(c[6], keys));
  } else if (c.wants(3)) {
    hide_outside(options, band, queries, keys, host_vector({&past, 1}).to(c.device()));
  } else {
    hide_outside(options, band, queries, keys, past);
  }

  const DType dtype = result_dtype_for(queries);
  const AnyTensor wide = score_dtype(c, queries) == DType::f64 ? queries.to(DType::f64) : queries;
  const AnyTensor y = attention(wide, keys, values, options).to(dtype);
  return {c[0].rank() == 3 ? join_heads(y) : y, keys, values,
          c.wants(3) ? Value(scores_at_stage(c, queries, keys, options).to(dtype)) : Value()};
}

Outputs run_flex_attention(const Call& c) {
  const AnyTensor queries = c[0];
  if (queries.rank() != 4 || c[1].rank() != 4 || c[2].rank() != 4)
    fail<ShapeError>("Q {}, K {} and V {}: each must have rank 4", queries.shape(), c[1].shape(), c[2].shape());
  const DType dtype = result_dtype_for(queries);
  if (c.node().graphs.empty())
    return attention(queries.to(score_dtype(c, queries)), c[1], c[2], {.scale = score_scale(c, queries)}).to(dtype);

  const DType precision = c.attributes.has("softmax_precision") ? dtype_named(c.attributes.integer("softmax_precision"))
                                                                : score_dtype(c, queries);
  const auto modified = [&](std::string_view name, const AnyTensor& x) {
    const auto graph = std::ranges::find(c.node().graphs, name, &Graph::name);
    if (graph == c.node().graphs.end()) return x;
    const std::vector<Value> results = c.run(*graph, {x});
    if (results.size() != 1 || !results[0].tensor.has_value() || results[0].tensor.shape() != x.shape())
      fail<ShapeError>("its {} must give one tensor of shape {}", name, x.shape());
    return results[0].tensor.to(x.device());
  };
  const AnyTensor scores = modified("score_mod", scaled_scores(c, queries, c[1]).to(precision));
  return matmul(modified("prob_mod", softmax(scores, 3)), repeat_heads(c[2], queries.dim(1))).to(dtype);
}

Outputs run_rotary_embedding(const Call& c) {
  const AnyTensor x = split_heads(c[0], c.attributes.integer("num_heads", 0));
  const std::int64_t given = c.attributes.integer("rotary_embedding_dim", 0);
  const std::int64_t size = given != 0 ? given : x.dim(3);
  if (c[1].dim(-1) != size / 2 || size % 2 != 0)
    fail<ShapeError>("the cosines are {}: they must have one column for each pair of {} elements", c[1].shape(), size);
  const auto angles = [&](std::size_t table) { return c.has(3) ? embedding(c[3], c[table]) : c[table]; };
  const AnyTensor y = rotate_heads(x, angles(1), angles(2), c.attributes.flag("interleaved"));
  return c[0].rank() == 3 ? join_heads(y) : y;
}

constexpr Operator attention_rows[] = {
    {"Attention", 23, run_attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size "
     "right_window_size"},
    {"ai.onnx.preview.FlexAttention", 1, run_flex_attention, "scale softmax_precision score_mod prob_mod"},
    {.type = "RotaryEmbedding",
     .since = 23,
     .run = run_rotary_embedding,
     .attributes = "interleaved num_heads rotary_embedding_dim",
     .statistics = {1, 2}},
};

}  // namespace

Family attention_operators() { return attention_rows; }

}  // namespace kiln::onnx
