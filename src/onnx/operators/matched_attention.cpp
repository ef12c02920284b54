#include "onnx/operators/matched_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/dtype_info.h"
#include "kiln/reduction.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/precision.h"

namespace kiln::onnx {
namespace {

class MatchedAttention {
 public:
  explicit MatchedAttention(const Call& c) : c_(c) {}

  AnyTensor result() {
    // Other devices have no kernel for attention, and would have to wait for the checks.
    if (c_.device() != Device::cpu() || !read_operands() || !casts_lose_nothing()) return {};
    skip_copies();
    if (!read_mask()) return {};
    options_.scale = scale_;
    const AnyTensor y = attention(queries_, keys_, values_, options_);
    const NoGrad untracked;
    return c_.attributes.flag("zeroes_nan") && std::isnan(sum(y).item<double>()) ? AnyTensor() : y;
  }

 private:
  /// The inputs, in the order in which the pattern lists them.
  enum Input : std::uint8_t {
    queries,
    query_factor,
    query_divisor,
    columns,
    key_factor,
    factor,
    divisor,
    bias,
    visible,
    hidden,
    fill,
    merged_keys,
    keys,
    expanded_keys,
    grouped_keys,
    values,
    expanded_values,
    grouped_values,
  };

  static constexpr double infinity = std::numeric_limits<double>::infinity();
  /// With fewer, examining the mask would take longer than the kernel saves.
  static constexpr std::int64_t many_queries = 64;

  static bool is_number_beside(const AnyTensor& number, const AnyTensor& x) {
    return number.size() == 1 && number.rank() <= x.rank() && number.kind() == Float && !number.requires_grad();
  }

  /// Whether the first `axes` axes of `x` broadcast to those of `shape`, with the last axes of the two aligned.
  static bool broadcasts_to(const AnyTensor& x, int axes, const Shape& shape) {
    if (x.rank() > shape.rank()) return false;
    for (int axis = 0; axis < axes; ++axis) {
      if (x.dim(axis) != 1 && x.dim(axis) != shape[shape.rank() - x.rank() + axis]) return false;
    }
    return true;
  }

  /// The product of two inputs. If one of them is a number, that goes into the scale.
  AnyTensor without_factor(Input first, Input second) {
    if (!c_.has(second)) return c_[first];
    if (!is_number_beside(c_[second], c_[first])) std::swap(first, second);
    if (!is_number_beside(c_[second], c_[first])) return c_[first] * c_[second];
    scale_ *= c_.number(second);
    return c_[first];
  }

  bool read_operands() {
    queries_ = without_factor(queries, query_factor);
    const AnyTensor transposed = without_factor(columns, key_factor);
    values_ = c_[values];
    const int rank = queries_.rank();
    const std::int64_t axis = c_.attributes.integer("axis");
    if (rank < 2 || (axis != -1 && axis != rank - 1) || queries_.kind() != Float) return false;
    for (const AnyTensor& x : {queries_, transposed, values_}) {
      if (x.rank() != rank || x.size() == 0 || x.dtype() != result_dtype_for(queries_)) return false;
      if (!broadcasts_to(x, rank - 2, queries_.shape())) return false;
    }
    keys_ = transposed.transpose();
    are_keys_plain_ = !c_.has(key_factor) || is_number_beside(c_[key_factor], c_[columns]);
    for (const Input input : {query_divisor, factor, divisor}) {
      if (!c_.has(input)) continue;
      if (!is_number_beside(c_[input], queries_)) return false;
      scale_ *= input == factor ? c_.number(input) : 1 / c_.number(input);
    }
    return keys_.dim(-1) == queries_.dim(-1) && keys_.dim(-2) == values_.dim(-2) && std::abs(scale_) > 0x1p-60 &&
           std::abs(scale_) < 0x1p60;
  }

  /// The kernel keeps its scores in f32 at least, so they may be cast to that and back.
  bool casts_lose_nothing() const {
    const std::span<const std::int64_t> casts = c_.attributes.integers("casts");
    const auto keeps_dtype = [&](std::int64_t type) {
      return !is_narrow(element_type(type)) && holding_dtype(element_type(type)) == queries_.dtype();
    };
    return casts.empty() || (keeps_dtype(casts[0]) && std::ranges::all_of(casts, [&](std::int64_t type) {
                               return keeps_dtype(type) ||
                                      (element_type(type) == ElementType::float32 && queries_.dtype() != DType::f64);
                             }));
  }

  /// A mask with the axis of the keys, and without the repetitions of an Expand. It has no value if it does not fit.
  AnyTensor compact_mask(Input input) const {
    Shape scores = queries_.shape();
    scores.back() = keys_.dim(-2);
    AnyTensor mask = c_[input];
    if (mask.rank() == 0 || !broadcasts_to(mask, mask.rank(), scores)) return {};
    for (int axis = 0; axis < mask.rank() && !mask.requires_grad(); ++axis) {
      if (mask.strides()[axis] == 0) mask = mask.narrow(axis, 0, 1);
    }
    return mask;
  }

  bool read_mask() {
    if (c_.has(bias)) {
      options_.mask = compact_mask(bias);
      if (!options_.mask.has_value() || options_.mask.kind() != Float) return false;
      if (result_type(options_.mask.dtype(), queries_.dtype()) != queries_.dtype()) return false;
    }
    if (c_.has(fill)) return hide_filled_keys();
    if (!c_.has(bias)) return true;

    const NoGrad untracked;
    const auto least_best = min(max(options_.mask, -1)).item<double>();
    if (least_best == 0 && queries_.dim(-2) >= many_queries && !options_.mask.requires_grad()) try_boolean_mask();
    // A query that sees no key gives zeros in Kiln, and NaN after a plain softmax.
    return least_best > -infinity || c_.attributes.flag("zeroes_nan");
  }

  static double largest_magnitude(const AnyTensor& x) {
    // The kernel needs the elements in memory anyway. Heads are mostly interleaved there, and are read in that order.
    const bool is_interleaved = x.rank() > 2 && x.strides()[x.rank() - 3] < x.strides()[x.rank() - 2];
    return max(abs(is_interleaved ? x.eval().swap_dims(-3, -2) : x.eval())).item<double>();
  }

  /// Whether a key has no weight if its score is replaced or changed by `penalty`, while that of another key is changed
  /// by no more than `margin`. The exponential of -1000 is zero in any dtype.
  bool hides_key(double penalty, double margin) const {
    if (penalty == -infinity) return margin < infinity;
    const double largest_score = std::abs(scale_) * static_cast<double>(queries_.dim(-1)) *
                                 largest_magnitude(queries_) * largest_magnitude(keys_);
    return penalty < -3 * (largest_score + margin) - 1000;
  }

  /// Exporters hide a key by adding a huge negative number. With a `Bool` mask, the kernel can skip that key.
  void try_boolean_mask() {
    const AnyTensor is_unchanged = options_.mask == 0;
    if (all(is_unchanged)) {
      options_.mask = {};
    } else if (all(any(is_unchanged, -1)) &&
               hides_key(max(where(is_unchanged, -infinity, options_.mask)).item<double>(), 0)) {
      options_.mask = is_unchanged;
    }
  }

  /// Where replaces some scores. That hides their keys, if the new scores are far below the best of each query.
  bool hide_filled_keys() {
    const AnyTensor condition = compact_mask(c_.has(visible) ? visible : hidden);
    if (!condition.has_value() || condition.kind() != Bool || !is_number_beside(c_[fill], queries_)) return false;
    const AnyTensor added = options_.mask;
    hide_keys(options_, c_.has(visible) ? condition : !condition);

    const NoGrad untracked;
    if (!added.has_value()) return all(any(options_.mask, -1)) && hides_key(c_.number(fill), 0);
    const AnyTensor best_visible = max(options_.mask, -1);
    return hides_key(c_.number(fill), max(abs(best_visible) + (max(added, -1) - best_visible)).item<double>());
  }

  /// Whether `x` is [batch, groups * count, length, size], and repeats each of the groups that come after `expanded`.
  bool repeats_heads(const AnyTensor& x, Input expanded, Input grouped) const {
    if (!c_.has(grouped) || x.rank() != 4 || c_[grouped].rank() != 5) return false;
    const std::int64_t groups = c_[grouped].dim(1);
    return groups > 0 && c_[grouped].shape() == Shape{x.dim(0), groups, 1, x.dim(2), x.dim(3)} &&
           c_[expanded].shape() == Shape{x.dim(0), groups, x.dim(1) / groups, x.dim(2), x.dim(3)};
  }

  /// Reads the keys and values from before the Reshape nodes that copy them. Those copies stay pending, and never run.
  void skip_copies() {
    if (!are_keys_plain_ || !c_.has(keys) || c_[keys].shape() != keys_.shape()) return;
    if (c_.has(merged_keys) && (c_[merged_keys].dim(-1) != keys_.dim(-1) || c_[merged_keys].dim(-2) != keys_.dim(-2)))
      return;
    keys_ = c_[keys];
    if (repeats_heads(keys_, expanded_keys, grouped_keys) && repeats_heads(values_, expanded_values, grouped_values) &&
        c_[grouped_keys].dim(1) == c_[grouped_values].dim(1) && keys_.dim(1) == values_.dim(1)) {
      keys_ = c_[grouped_keys].squeeze(2);
      values_ = c_[grouped_values].squeeze(2);
    }
  }

  const Call& c_;
  AnyTensor queries_;
  AnyTensor keys_;
  AnyTensor values_;
  /// Whether `keys_` is a view of the input `columns`.
  bool are_keys_plain_ = false;
  double scale_ = 1;
  AttentionOptions options_;
};

}  // namespace

AnyTensor matched_attention(const Call& c) { return MatchedAttention(c).result(); }

}  // namespace kiln::onnx
