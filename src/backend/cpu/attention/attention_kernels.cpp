// The online softmax and its gradient, and masking.
#include "backend/cpu/attention/attention_kernels.h"

#include <cstdint>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/attention_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"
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
  const Floats shifter = splat(integer_shifter<float> + 127);
  Floats shifted[Count];
  Floats rest[Count];
  Floats series[Count];
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) shifted[i] = hn::MulAdd(x[i], splat(log2_of_e), shifter);
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) {
    rest[i] = hn::NegMulAdd(shifted[i] - shifter, splat(0.693147181F), x[i]);
    series[i] = splat(0.00138825085F);
  }
  constexpr float coefficients[] = {0.00836658012F, 0.0416672006F, 0.166665435F, 0.49999997F, 1, 1};
  KILN_UNROLLED
  for (const float coefficient : coefficients) {
    KILN_UNROLLED
    for (int i = 0; i < Count; ++i) series[i] = hn::MulAdd(series[i], rest[i], splat(coefficient));
  }
  KILN_UNROLLED
  for (int i = 0; i < Count; ++i) {
    x[i] = hn::IfThenZeroElse(x[i] < splat(-72.0F), series[i] * from_bits(hn::ShiftLeft<23>(bits_of(shifted[i]))));
  }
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

template <class T>
HWY_FLATTEN void online_softmax_columns(QueryColumns<T> scores, T* max_score, T* sum_exp, T* factors) {
  constexpr std::int64_t stride = panel_queries<T>;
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
    for (key = 0; key + together <= scores.rows; key += together) {
      Vector<T> weights[together];
      KILN_UNROLLED
      for (int i = 0; i < together; ++i) weights[i] = load(column + (key + i) * stride) - bound;
      to_weights(weights);
      KILN_UNROLLED
      for (int i = 0; i < together; ++i) store<T>(weights[i], column + (key + i) * stride);
      added = added + ((weights[0] + weights[1]) + (weights[2] + weights[3]));
    }
    for (; key < scores.rows; ++key) {
      const Vector<T> weight = attention_weight<T>(load(column + key * stride) - bound);
      store<T>(weight, column + key * stride);
      added = added + weight;
    }
    const Vector<T> factor = attention_weight<T>(earlier - bound);
    store<T>(bound, max_score + query);
    store<T>(hn::MulAdd(load(sum_exp + query), factor, added), sum_exp + query);
    store<T>(factor, factors + query);
  }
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
HWY_FLATTEN bool rows_are_finite(const T* first, std::int64_t row_stride, std::int64_t rows, std::int64_t size) {
  FiniteCheck<T> check;
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector<T>(
        size, [&](std::int64_t i, auto part) HWY_ATTR { check.take(part.read(first + row * row_stride + i)); });
  }
  return check.passed();
}

template <class T>
HWY_FLATTEN bool online_softmax_backward(QueryColumns<T> scores, T* gradients, const T* max_score,
                                         const T* inverse_sum_exp, const T* delta) {
  FiniteCheck<T> check;
  for (std::int64_t query = 0; query < scores.columns; query += lanes<T>) {
    const Vector<T> bound = load(max_score + query);
    const Vector<T> factor = load(inverse_sum_exp + query);
    const Vector<T> mean = load(delta + query);
    for (std::int64_t at = query; at < scores.rows * panel_queries<T>; at += panel_queries<T>) {
      const Vector<T> probability = attention_weight<T>(load(scores.first + at) - bound) * factor;
      store<T>(probability, scores.first + at);
      const Vector<T> gradient = probability * (load(gradients + at) - mean);
      store<T>(gradient, gradients + at);
      check.take(gradient);
    }
  }
  return check.passed();
}

template <class T>
void dot_query_columns(QueryColumns<T> a, const T* b, T* out) {
  for (std::int64_t query = 0; query < a.columns; query += lanes<T>) {
    Vector<T> sum = splat(T{0});
    for (std::int64_t at = query; at < a.rows * panel_queries<T>; at += panel_queries<T>) {
      sum = hn::MulAdd(load(a.first + at), load(b + at), sum);
    }
    store<T>(sum, out + query);
  }
}

template <class T>
void bias_of_mask(const bool* mask, std::int64_t count, T* bias) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(mask);
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) bias[i] = bytes[i] != 0 ? T{0} : masked_score<T>;
}

template <class T>
void add_score_bias(QueryColumns<T> scores, const T* bias) {
  for (std::int64_t row = 0; row < scores.rows * panel_queries<T>; row += panel_queries<T>) {
    for (std::int64_t at = row; at < row + scores.columns; at += lanes<T>) {
      const Vector<T> term = load(bias + at);
      const Vector<T> score = load(scores.first + at);
      store<T>(hn::IfThenElse(term == splat(masked_score<T>), term, score + term), scores.first + at);
    }
  }
}

template <class T>
void scale_query_columns(QueryColumns<T> x, const T* factors) {
  for (T* row = x.first; row != x.first + x.rows * panel_queries<T>; row += panel_queries<T>) {
    for (std::int64_t i = 0; i < x.columns; i += lanes<T>) store<T>(load(row + i) * load(factors + i), row + i);
  }
}

template <class T>
constexpr AttentionLoops<T> attention_loops_of = {
    online_softmax_columns<T>, online_softmax_row<T>, online_softmax_backward<T>, dot_query_columns<T>,
    bias_of_mask<T>,           add_score_bias<T>,     rows_are_finite<T>,         copy_padded_rows<T>,
    scale_adjacent<T>,         scale_query_columns<T>};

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
