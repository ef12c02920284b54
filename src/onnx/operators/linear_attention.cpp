// Linear attention, whose state is one matrix for each head.
#include <algorithm>
#include <cmath>

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "onnx/operators/families.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

struct LinearUpdateRule {
  bool is_gated;
  bool is_delta;
};

LinearUpdateRule linear_update_rule(const Attributes& attributes) {
  return attributes.choice<LinearUpdateRule>(
      "update_rule", "gated_delta",
      {{"linear", {false, false}}, {"gated", {true, false}}, {"delta", {false, true}}, {"gated_delta", {true, true}}});
}

Outputs run_linear_attention(const Call& c) {
  const LinearUpdateRule rule = linear_update_rule(c.attributes);
  if (c.has(4) != rule.is_gated || c.has(5) != rule.is_delta)
    fail<ValueError>("decay is given for the gated rules only, and beta for the delta rules only");
  const DType dtype = result_dtype_for(c[0]);
  const DType wide = result_type(dtype, DType::f32);
  const auto by_head = [&](std::size_t index, std::int64_t count) {
    const AnyTensor x = c[index];
    if (x.rank() != 3 || x.dim(0) != c[0].dim(0) || x.dim(1) != c[0].dim(1))
      fail<ShapeError>("input {} is {}: it must be [batch, length, width], as the queries are", index, x.shape());
    return split_heads(x.to(wide), count);
  };
  const std::int64_t key_heads = c.attributes.integer("kv_num_heads");
  const std::int64_t value_heads = c.attributes.integer("v_num_heads", 0);
  const AnyTensor values = by_head(2, value_heads != 0 ? value_heads : key_heads);
  const std::int64_t heads = values.dim(1);
  const AnyTensor keys = repeat_heads(by_head(1, key_heads), heads);
  AnyTensor queries = by_head(0, c.attributes.integer("q_num_heads"));
  if (value_heads != 0) queries = repeat_heads(queries, heads);
  if (queries.dim(1) % heads != 0) fail<ShapeError>("{} heads cannot serve {}", heads, queries.dim(1));
  const AnyTensor decay = rule.is_gated ? exp(by_head(4, heads)).expand(keys.shape()) : AnyTensor();
  const AnyTensor beta = rule.is_delta ? by_head(5, c[5].dim(-1)) : AnyTensor();

  const std::int64_t batch = keys.dim(0);
  const Shape shape = {batch, heads, keys.dim(3), values.dim(3)};
  if (c.has(3) && c[3].shape() != shape) fail<ShapeError>("past_state is {}: it must be {}", c[3].shape(), shape);
  const DType state_dtype = c.has(3) ? result_dtype_for(c[3]) : dtype;
  AnyTensor state = c.has(3) ? c[3].to(wide) : zeros(shape, c.options(wide));
  // Each list begins with an empty part, for a sequence of no tokens.
  std::vector<AnyTensor> outputs = {zeros({batch, queries.dim(1), 0, shape[3]}, c.options(wide))};
  std::vector<AnyTensor> states = {zeros({batch, 0, heads, shape[2], shape[3]}, c.options(state_dtype))};
  const std::int64_t length = keys.size() == 0 && values.size() == 0 && queries.size() == 0 ? 0 : keys.dim(2);
  for (std::int64_t t = 0; t < length; ++t) {
    const AnyTensor key = keys.narrow(2, t, 1);
    AnyTensor update = values.narrow(2, t, 1);
    if (rule.is_gated) state = state * decay.narrow(2, t, 1).transpose();
    if (rule.is_delta) update = beta.narrow(2, t, 1).expand({batch, heads, 1, 1}) * (update - matmul(key, state));
    state = state + key.transpose() * update;
    const AnyTensor query = queries.narrow(2, t, 1).reshape({batch, heads, queries.dim(1) / heads, queries.dim(3)});
    outputs.push_back(matmul(query, state).reshape({batch, queries.dim(1), 1, shape[3]}).eval());
    if (c.wants(2)) states.push_back(state.to(state_dtype).unsqueeze(1));
  }
  const double given = c.attributes.number("scale", 0);
  const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(shape[2]));
  // These shapes differ from those of the parts only where the loop was skipped for empty operands.
  const AnyTensor y = cat(outputs, 2).reshape({batch, queries.dim(1), keys.dim(2), shape[3]});
  return {join_heads(y * scale).to(dtype), state.to(state_dtype),
          c.wants(2) ? Value(cat(states, 1).reshape({batch, keys.dim(2), heads, shape[2], shape[3]})) : Value()};
}

std::string linear_attention_refusal(const Node& node) {
  linear_update_rule(node.attributes);
  return {};
}

constexpr Operator linear_attention_rows[] = {
    {.type = "LinearAttention",
     .since = 27,
     .run = run_linear_attention,
     .attributes = "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule",
     .refusal = linear_attention_refusal},
};

}  // namespace

Family linear_attention_operators() { return linear_attention_rows; }

}  // namespace kiln::onnx
