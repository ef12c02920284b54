// Norms over the last axes, and those that ONNX Runtime joins to the sums before them.
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/normalization.h"
#include "kiln/reduction.h"
#include "kiln/statistics.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// A layer norm, or an RMS norm if it is not centered, over the axes from `axis` on.
struct TrailingNorm {
  /// The scale and the bias broadcast to `x`. The bias may have no value.
  AnyTensor apply(const AnyTensor& scale, const AnyTensor& bias = {}) const {
    const Shape trailing(std::span(x.shape().begin() + axis, x.shape().end()));
    if (scale.shape() == trailing && (!bias.has_value() || bias.shape() == trailing)) return by_kernel(x, scale, bias);
    const AnyTensor scaled = by_kernel(at_least_f32(x), {}, {}) * scale.expand(x.shape());
    return (bias.has_value() ? scaled + bias.expand(x.shape()) : scaled).to(result_dtype_for(x));
  }

  AnyTensor by_kernel(const AnyTensor& input, const AnyTensor& scale, const AnyTensor& bias) const {
    const std::int64_t count = x.rank() - axis;
    return is_centered ? layer_norm(input, scale, bias, {.epsilon = epsilon, .trailing_axes = count})
                       : rms_norm(input, scale, {.epsilon = epsilon, .trailing_axes = count});
  }

  Axes axes() const {
    Axes list;
    for (std::int64_t next = axis; next < x.rank(); ++next) list.push_back(next);
    return list;
  }

  AnyTensor center(DType dtype) const {
    const AnyTensor average = mean(at_least_f32(x), axes(), keepdim).to(dtype);
    return is_centered ? average : zeros_like(average);
  }

  AnyTensor inverse_deviation(DType dtype) const {
    const AnyTensor wide = at_least_f32(x);
    return rsqrt((is_centered ? var(wide, axes(), keepdim) : mean(square(wide), axes(), keepdim)) + epsilon).to(dtype);
  }

  AnyTensor x;
  std::int64_t axis;
  double epsilon;
  bool is_centered;
};

TrailingNorm trailing_norm_of(const Call& c, const AnyTensor& x, bool is_centered) {
  return {x, checked_axis(c.attributes.integer("axis", -1), x.rank()), c.attributes.number("epsilon", 1e-5F),
          is_centered};
}

/// It is the dtype of the statistics that are returned. Kiln computes in f32, or in f64 for such an input.
DType stash_dtype(const Call& c) { return dtype_named(c.attributes.integer("stash_type", 1)); }

Outputs run_layer_normalization(const Call& c) {
  const TrailingNorm norm = trailing_norm_of(c, c[0], true);
  const AnyTensor y = norm.apply(c[1], c.optional(2));
  if (!c.wants(1) && !c.wants(2)) return y;
  return {y, norm.center(stash_dtype(c)), norm.inverse_deviation(stash_dtype(c))};
}

/// The result has the type of the scale.
Outputs run_rms_normalization(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor scale = c[1];
  if (x.dtype() == scale.dtype() && !c.wants(1)) return trailing_norm_of(c, x, false).apply(scale);
  const TrailingNorm norm =
      trailing_norm_of(c, scale.dtype() == DType::f64 ? x.to(DType::f64) : at_least_f32(x), false);
  const AnyTensor y = norm.apply(scale).to(result_dtype_for(scale));
  if (!c.wants(1)) return y;
  return {y, norm.inverse_deviation(stash_dtype(c))};
}

TrailingNorm norm_of_sum(const Call& c, const AnyTensor& total, bool is_centered) {
  return {total, checked_axis(-1, total.rank()), c.attributes.number("epsilon", 1e-12F), is_centered};
}

template <bool IsCentered>
Outputs run_skip_layer_normalization(const Call& c) {
  constexpr std::size_t bias = IsCentered ? 4 : 3;
  const AnyTensor x = c[0];
  AnyTensor total = at_least_f32(x) + c[1].expand(x.shape());
  if (c.has(bias)) total = total + c[bias].expand(x.shape());
  const TrailingNorm norm = norm_of_sum(c, total, IsCentered);
  const DType dtype = result_dtype_for(x);
  return {with_dtype(norm.apply(c[2], IsCentered ? c.optional(3) : AnyTensor()), dtype),
          c.wants(1) ? norm.center(DType::f32) : AnyTensor(),
          c.wants(2) ? norm.inverse_deviation(DType::f32) : AnyTensor(),
          c.wants(3) ? with_dtype(total, dtype) : AnyTensor()};
}

Outputs run_embed_layer_normalization(const Call& c) {
  const AnyTensor ids = c[0];
  if (ids.rank() != 2) fail<ShapeError>("input_ids is {}, and must be [batch, sequence]", ids.shape());
  const AnyTensor words = embedding(ids, c[2]);
  const AnyTensor positions = c.has(8) ? c[8] : AnyTensor(arange(ids.dim(1), c.options(DType::i64)));
  AnyTensor total = at_least_f32(words) + embedding(positions, c[3]).expand(words.shape());
  if (c.has(1)) total = total + embedding(c[1], c[4]).expand(words.shape());
  const AnyTensor lengths = c.has(7) ? sum(c[7].expand(ids.shape()) == 1, 1).to(DType::i32)
                                     : AnyTensor(zeros<Int>({ids.dim(0)}, c.options(DType::i32)));
  return {norm_of_sum(c, total, true).apply(c[5], c.optional(6)).to(words.dtype()), lengths,
          c.wants(2) ? total.to(words.dtype()) : AnyTensor()};
}

// ONNX Runtime writes the first and the third into the default domain, at any opset.
constexpr Operator layer_norm_table[] = {
    {"LayerNormalization", 1, run_layer_normalization, "axis epsilon stash_type"},
    {"RMSNormalization", 23, run_rms_normalization, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", 1, run_rms_normalization, "axis epsilon stash_type"},
    {"com.microsoft.SkipLayerNormalization", 1, run_skip_layer_normalization<true>, "epsilon"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 1, run_skip_layer_normalization<false>, "epsilon"},
    {"com.microsoft.EmbedLayerNormalization", 1, run_embed_layer_normalization, "epsilon mask_index_type"},
};

}  // namespace

Family layer_norm_operators() { return layer_norm_table; }

}  // namespace kiln::onnx
