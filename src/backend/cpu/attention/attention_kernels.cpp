// The online softmax and its gradient, the soft cap, dropout and masking.
#include "backend/cpu/attention/attention_kernels.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/attention_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/random/philox-inl.h"
#include "backend/cpu/simd/bf16_dot-inl.h"
#include "backend/cpu/simd/loops-inl.h"
#include "backend/cpu/simd/math/exponential-inl.h"
#include "backend/cpu/simd/math/fast_exp-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr T masked_score = -std::numeric_limits<T>::infinity();

/// Replaces each `x`, which is at most 0 or is NaN, by `exp(x)`. Results are flushed to zero well before they become
/// subnormal, since a subnormal weight would cost a hundred cycles in each product. That cutoff also makes a single
/// constant for ln 2 accurate enough. The steps of the vectors are interleaved, because their long dependency chains
/// would otherwise fill the processor's scheduler.
template <int Count>
HWY_INLINE void to_weights(Floats (&x)[Count]) {
  // The low bits of `shifted` become the exponent field of 2^(n - 22), which is zero at the lowest x. The polynomial's
  // coefficients cancel the extra factor.
  constexpr float lowest = -72.75F;
  constexpr float unit = 0x1p22F;
  const Floats shifter = splat(integer_shifter<float> + 127 - 22);
  Floats shifted[Count];
  Floats series[Count];
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) {
    x[i] = at_least(x[i], lowest);
    shifted[i] = hn::MulAdd(x[i], splat(log2_of_e), shifter);
  }
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) {
    x[i] = hn::NegMulAdd(shifted[i] - shifter, splat(0.693147181F), x[i]);
    series[i] = splat(0.00138825085F * unit);
  }
  constexpr float coefficients[] = {0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F, 1, 1};
  KILN_UNROLLED
  for (const float coefficient : coefficients) {
    KILN_UNROLLED
    for (int i = 0; i < Count; ++i) series[i] = hn::MulAdd(series[i], x[i], splat(coefficient * unit));
  }
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) x[i] = series[i] * from_bits(hn::ShiftLeft<23>(bits_of(shifted[i])));
}

template <int Count>
HWY_INLINE void to_weights(Vector<double> (&x)[Count]) {
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) x[i] = exp_of_negative(x[i], -600.0);
}

template <class T>
HWY_INLINE Vector<T> attention_weight(Vector<T> exponent) {
  Vector<T> one[] = {exponent};
  to_weights(one);
  return one[0];
}

/// Calls `body(offset)` for each vector of `x`.
template <class T, class Body>
HWY_INLINE void for_each_offset(const QueryColumns<T> x, const Body& body) {
  for (std::int64_t row = 0; row < x.rows * panel_stride<T>; row += panel_stride<T>) {
    for (std::int64_t at = row; at < row + x.columns; at += lanes<T>) body(at);
  }
}

/// Writes `Count` consecutive rows of a column of weights, from row `key` on.
template <class T, bool ToPairs, int Count>
HWY_INLINE void store_weights(const Vector<T> (&weights)[Count], T* column, std::int64_t key) {
  KILN_UNROLLED
  for (int i = 0; i < Count; i += ToPairs ? 2 : 1) {
    if constexpr (ToPairs) {
      store<T>(pairs_of(weights[i], weights[i + 1]), column + (key + i) / 2 * panel_stride<T>);
    } else {
      store<T>(weights[i], column + (key + i) * panel_stride<T>);
    }
  }
}

template <class T, bool ToPairs>
HWY_FLATTEN void update_softmax_columns(QueryColumns<T> scores, T* max_score, T* sum_exp, T* factors, T* out) {
  constexpr std::int64_t stride = panel_stride<T>;
  constexpr int together = 4;
  for (std::int64_t query = 0; query < scores.columns; query += lanes<T>) {
    T* column = scores.first + query;
    const Vector<T> earlier = load(max_score + query);
    Accumulators<T> maxima(masked_score<T>);
    std::int64_t key = 0;
    for (; key + 4 <= scores.rows; key += 4) {
      KILN_UNROLLED
      for (int i = 0; i < 4; ++i) maxima.of[i] = hn::Max(maxima.of[i], load(column + (key + i) * stride));
    }
    for (; key < scores.rows; ++key) maxima.of[0] = hn::Max(maxima.of[0], load(column + key * stride));
    const Vector<T> bound = hn::Max(maxima.lane_maxima(), earlier);

    Vector<T> added = splat(T{0});
    const auto exponentiate = [&](const auto& exponent_of) HWY_ATTR {
      Vector<T> weights[together];
      KILN_UNROLLED
      for (int i = 0; i < together; ++i) weights[i] = exponent_of(key + i);
      to_weights(weights);
      store_weights<T, ToPairs>(weights, out + query, key);
      added = added + ((weights[0] + weights[1]) + (weights[2] + weights[3]));
    };
    for (key = 0; key + together <= scores.rows; key += together) {
      exponentiate([&](std::int64_t row) HWY_ATTR { return load(column + row * stride) - bound; });
    }
    if (key < scores.rows) {
      exponentiate([&](std::int64_t row) HWY_ATTR {
        return row < scores.rows ? load(column + row * stride) - bound : splat(masked_score<T>);
      });
    }
    const Vector<T> factor = attention_weight<T>(earlier - bound);
    store<T>(bound, max_score + query);
    store<T>(hn::MulAdd(load(sum_exp + query), factor, added), sum_exp + query);
    store<T>(factor, factors + query);
  }
}

template <class T>
void online_softmax_columns(QueryColumns<T> scores, T* max_score, T* sum_exp, T* factors, T* pairs) {
  if constexpr (std::is_same_v<T, float>) {
    if (pairs != nullptr) return update_softmax_columns<T, true>(scores, max_score, sum_exp, factors, pairs);
  }
  update_softmax_columns<T, false>(scores, max_score, sum_exp, factors, scores.first);
}

template <class T>
HWY_FLATTEN void copy_padded_rows(const T* from, std::int64_t row_stride, std::int64_t rows, std::int64_t size, T* to) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector<T>(size, [&](std::int64_t i, auto part) HWY_ATTR {
      store<T>(part.read(from + row * row_stride + i), to);
      to += lanes<T>;
    });
  }
}

template <class T>
HWY_FLATTEN void scale_adjacent(T* x, std::int64_t count, T factor) {
  for_each_vector<T>(count,
                     [&](std::int64_t i, auto part) HWY_ATTR { part.write(part.read(x + i) * splat(factor), x + i); });
}

template <class T>
HWY_FLATTEN T online_softmax_row(T* scores, std::int64_t keys, T* max_score, T* sum_exp) {
  const T bound = largest_of(scores, keys, *max_score);
  Vector<T> added = splat(T{0});
  for_each_vector<T>(keys, [&](std::int64_t i, auto part) HWY_ATTR {
    const Vector<T> weight = attention_weight<T>(part.read(scores + i, masked_score<T>) - splat(bound));
    part.write(weight, scores + i);
    added = added + weight;
  });
  const T factor = hn::GetLane(attention_weight<T>(splat(*max_score - bound)));
  *max_score = bound;
  *sum_exp = *sum_exp * factor + hn::GetLane(hn::SumOfLanes(Tag<T>(), added));
  return factor;
}

/// Detects an infinity or a NaN in a sequence of vectors. `x - x` is NaN for exactly those values, and the bits of a
/// NaN survive any `Or`.
template <class T>
struct FiniteCheck {
  HWY_INLINE FiniteCheck() : bits(splat(T{0})) {}

  HWY_INLINE void take(Vector<T> x) { bits = hn::Or(bits, hn::Sub(x, x)); }
  HWY_INLINE bool passed() const { return hn::AllTrue(Tag<T>(), bits == splat(T{0})); }

  Vector<T> bits;
};

template <class T>
HWY_FLATTEN bool rows_are_below(const T* first, std::int64_t row_stride, std::int64_t rows, std::int64_t size,
                                T limit) {
  auto all = splat(T{0}) < splat(limit);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector<T>(size, [&](std::int64_t i, auto part) HWY_ATTR {
      all = hn::And(all, hn::Abs(part.read(first + row * row_stride + i)) < splat(limit));
    });
  }
  return hn::AllTrue(Tag<T>(), all);
}

/// The probabilities and the gradients of the scores of two keys, for two vectors of queries. Entry `2 v + i` is
/// for vector `v` and key `i`. Those beyond the tile are zeros.
template <class T, bool IsWhole>
HWY_INLINE void differentiate_two_keys(const QueryColumns<T>& scores, const T* gradients,
                                       const QueryStatistics<T>& each, std::int64_t key, std::int64_t query,
                                       Vector<T> (&probabilities)[4], Vector<T> (&results)[4]) {
  const auto exists = [&](int i) {
    return IsWhole || (key + i % 2 < scores.rows && query + i / 2 * lanes<T> < scores.columns);
  };
  const auto column = [&](int i) { return query + i / 2 * lanes<T>; };
  const auto offset = [&](int i) { return (key + i % 2) * panel_stride<T> + column(i); };
  KILN_UNROLLED
  for (int i = 0; i < 4; ++i) {
    probabilities[i] =
        exists(i) ? load(scores.first + offset(i)) - load(each.max_score + column(i)) : splat(masked_score<T>);
  }
  to_weights(probabilities);
  KILN_UNROLLED
  for (int i = 0; i < 4; ++i) {
    results[i] = splat(T{0});
    if (!exists(i)) continue;
    probabilities[i] = probabilities[i] * load(each.inverse_sum_exp + column(i));
    results[i] = probabilities[i] * (load(gradients + offset(i)) - load(each.delta + column(i)));
  }
}

/// Calls `write(key, query, probabilities, gradients)` with each result of `differentiate_two_keys`. It returns false
/// if any was not finite, and perhaps if some were huge.
template <class T, class Write>
HWY_INLINE bool differentiate_tile(const QueryColumns<T> scores, const T* gradients, const QueryStatistics<T> each,
                                   const Write& write) {
  FiniteCheck<T> check;
  for (std::int64_t query = 0; query < scores.columns; query += 2 * lanes<T>) {
    const auto step = [&]<bool IsWhole>(std::int64_t key, std::bool_constant<IsWhole>) HWY_ATTR {
      Vector<T> probabilities[4];
      Vector<T> results[4];
      differentiate_two_keys<T, IsWhole>(scores, gradients, each, key, query, probabilities, results);
      write(key, query, probabilities, results);
      check.take((results[0] + results[1]) + (results[2] + results[3]));
    };
    std::int64_t key = 0;
    const std::int64_t whole = query + 2 * lanes<T> <= scores.columns ? scores.rows : 0;
    for (; key + 2 <= whole; key += 2) step(key, std::true_type());
    for (; key < scores.rows; key += 2) step(key, std::false_type());
  }
  return check.passed();
}

template <class T>
HWY_FLATTEN bool online_softmax_backward(QueryColumns<T> scores, T* gradients, const QueryStatistics<T>& each) {
  const auto write = [&](std::int64_t key, std::int64_t query, const Vector<T>* probabilities, const Vector<T>* results)
                         HWY_ATTR {
                           KILN_UNROLLED
                           for (int i = 0; i < 4; ++i) {
                             const std::int64_t at = (key + i % 2) * panel_stride<T> + query + i / 2 * lanes<T>;
                             store<T>(probabilities[i], scores.first + at);
                             store<T>(results[i], gradients + at);
                           }
                         };
  return differentiate_tile(scores, gradients, each, write);
}

HWY_FLATTEN bool online_softmax_backward_to_pairs(QueryColumns<float> scores, const float* gradients,
                                                  const QueryStatistics<float>& each, const BackwardPairs& pairs) {
  const auto write = [to = pairs](std::int64_t key, std::int64_t query, const Floats* probabilities,
                                  const Floats* results) HWY_ATTR {
    constexpr std::int64_t stride = panel_stride<float>;
    KILN_UNROLLED
    for (int i = 0; i < 2; ++i) {
      const std::int64_t at = (key + i) * stride + query / 2;
      store<float>(pairs_of_neighbours(probabilities[i], probabilities[2 + i]), to.probabilities_by_queries + at);
      store<float>(pairs_of_neighbours(results[i], results[2 + i]), to.gradients_by_queries + at);
      store<float>(pairs_of(results[2 * i], results[2 * i + 1]),
                   to.gradients_by_keys + key / 2 * stride + query + i * lanes<float>);
    }
  };
  return differentiate_tile(scores, gradients, each, write);
}

template <class T>
void dot_query_columns(QueryColumns<T> a, const T* b, bool rounds, T* out) {
  for (std::int64_t query = 0; query < a.columns; query += lanes<T>) {
    Vector<T> sum = splat(T{0});
    for (std::int64_t at = query; at < a.rows * panel_stride<T>; at += panel_stride<T>) {
      Vector<T> factor = load(b + at);
      if constexpr (std::is_same_v<T, float>) {
        if (rounds) factor = second_of_pairs(floats_of(rounded_to_high_half(factor)));
      }
      sum = hn::MulAdd(load(a.first + at), factor, sum);
    }
    store<T>(sum, out + query);
  }
}

HWY_INLINE Floats tanh_of_lanes(Floats x) { return Tanh::apply(x); }

HWY_INLINE Doubles tanh_of_lanes(Doubles x) {
  StoredLanes<double> each(x);
  for (double& lane : each.of) lane = std::tanh(lane);
  return load(each.of);
}

template <class T>
HWY_FLATTEN void cap_scores(QueryColumns<T> scores, T cap, T* slopes) {
  const T inverse = 1 / cap;
  for_each_offset(scores, [&](std::int64_t at) HWY_ATTR {
    const Vector<T> share = tanh_of_lanes(load(scores.first + at) * splat(inverse));
    store<T>(share * splat(cap), scores.first + at);
    if (slopes == nullptr) return;
    store<T>(hn::IfThenZeroElse(hn::IsNaN(share), hn::NegMulAdd(share, share, splat(T{1}))), slopes + at);
  });
}

template <class T>
void draw_dropout_factors(QueryColumns<T> factors, const AttentionDropout& dropout, const std::uint64_t* blocks) {
  const std::uint64_t seed = dropout.start.seed;
  const auto threshold = static_cast<std::int32_t>(dropout.threshold * 0x1p24);
  const auto scale = static_cast<T>(dropout.scale);
  std::uint64_t offset = dropout.start.offset;
  for (std::int64_t key = 0; key < factors.rows; key += AttentionDropout::keys_per_block, ++offset) {
    std::uint32_t words[4][panel_queries<T>];
    philox_blocks(seed, factors.columns, [&](std::int64_t query) { return offset + blocks[query]; }, words);
    for (int i = 0; i < 4; ++i) {
      T* row = factors.first + (key + i) * panel_stride<T>;
      for (std::int64_t query = 0; query < factors.columns; ++query) {
        row[query] = static_cast<std::int32_t>(words[i][query] >> 8) >= threshold ? scale : T{0};
      }
    }
  }
}

template <class T>
void bias_of_mask(const bool* mask, std::int64_t count, T* bias) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(mask);
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) bias[i] = bytes[i] != 0 ? T{0} : masked_score<T>;
}

template <class T>
HWY_INLINE void add_to_scores(Vector<T> bias, T* scores) {
  store<T>(hn::IfThenElse(bias == splat(masked_score<T>), bias, load(scores) + bias), scores);
}

template <class T>
void add_score_bias(QueryColumns<T> scores, const T* bias) {
  for_each_offset(scores, [&](std::int64_t at) HWY_ATTR { add_to_scores(load(bias + at), scores.first + at); });
}

template <class T>
void add_bias_of_keys(QueryColumns<T> scores, const T* bias) {
  for (std::int64_t key = 0; key < scores.rows; ++key) {
    if (bias[key] == 0) continue;
    T* row = scores.first + key * panel_stride<T>;
    for (std::int64_t i = 0; i < scores.columns; i += lanes<T>) add_to_scores(splat(bias[key]), row + i);
  }
}

template <class T>
HWY_INLINE void scale_column(T* column, std::int64_t rows, Vector<T> factor) {
#pragma GCC unroll 4
  for (std::int64_t row = 0; row < rows; ++row, column += panel_stride<T>) store<T>(load(column) * factor, column);
}

template <class T>
void scale_query_matrix(QueryColumns<T> x, T factor) {
  for (std::int64_t i = 0; i < x.columns; i += lanes<T>) scale_column(x.first + i, x.rows, splat(factor));
}

template <class T>
void scale_query_columns(QueryColumns<T> x, const T* factors) {
  for (std::int64_t i = 0; i < x.columns; i += lanes<T>) scale_column(x.first + i, x.rows, load(factors + i));
}

template <class T>
void multiply_query_elements(QueryColumns<T> x, const T* factors) {
  for_each_offset(x,
                  [&](std::int64_t at) HWY_ATTR { store<T>(load(x.first + at) * load(factors + at), x.first + at); });
}

template <class T>
constexpr AttentionLoops<T> attention_loops_of = [] {
  AttentionLoops<T> loops = {.online_softmax_columns = online_softmax_columns<T>,
                             .online_softmax_row = online_softmax_row<T>,
                             .online_softmax_backward = online_softmax_backward<T>,
                             .online_softmax_backward_to_pairs = nullptr,
                             .dot_columns = dot_query_columns<T>,
                             .cap_scores = cap_scores<T>,
                             .draw_dropout = draw_dropout_factors<T>,
                             .bias_of_mask = bias_of_mask<T>,
                             .add_bias = add_score_bias<T>,
                             .add_bias_of_keys = add_bias_of_keys<T>,
                             .are_below = rows_are_below<T>,
                             .copy_rows = copy_padded_rows<T>,
                             .scale = scale_adjacent<T>,
                             .scale_matrix = scale_query_matrix<T>,
                             .scale_columns = scale_query_columns<T>,
                             .multiply_elements = multiply_query_elements<T>};
  if constexpr (std::is_same_v<T, float>) loops.online_softmax_backward_to_pairs = online_softmax_backward_to_pairs;
  return loops;
}();

const AttentionLoops<float>* f32_attention_loops() { return &attention_loops_of<float>; }

const AttentionLoops<double>* f64_attention_loops() { return &attention_loops_of<double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_attention_loops);
HWY_EXPORT(f64_attention_loops);

template <>
const AttentionLoops<float>& attention_loops() {
  return *HWY_DYNAMIC_DISPATCH(f32_attention_loops)();
}

template <>
const AttentionLoops<double>& attention_loops() {
  return *HWY_DYNAMIC_DISPATCH(f64_attention_loops)();
}

}  // namespace kiln::detail::cpu
#endif
