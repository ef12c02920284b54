// The inner loops of attention other than its matrix products.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// The number of queries in a panel, one in each lane. It is the width of the widest GEMM panel of any target.
template <class T>
inline constexpr std::int64_t panel_queries = 256 / sizeof(T);

/// A matrix with one column for each query of a panel. Its row stride is `panel_queries`, and `columns` is a whole
/// number of vectors.
template <class T>
struct QueryColumns {
  T* first;
  std::int64_t rows;
  std::int64_t columns;
};

/// The state of an online softmax is two numbers for each query: `max_score`, a finite upper bound on the scores so
/// far, and `sum_exp`, the sum of `exp(score - max_score)` over those scores.
template <class T>
struct AttentionLoops {
  /// Updates each query's online softmax with the scores of more keys, and replaces those scores by their exponentials.
  /// `factors` receives the factor that rescales each query's earlier weighted sum to the new maximum.
  void (*online_softmax_columns)(QueryColumns<T> scores, T* max_score, T* sum_exp, T* factors);
  /// The same update for a single query whose scores are contiguous. It returns the factor.
  T (*online_softmax_row)(T* scores, std::int64_t keys, T* max_score, T* sum_exp);
  /// Replaces `scores` by probabilities P, and their `gradients` dP by the gradients of the scores, `P * (dP - delta)`.
  /// `delta` is each query's sum of `P * dP` over all keys. It returns whether all results are finite.
  bool (*online_softmax_backward)(QueryColumns<T> scores, T* gradients, const T* max_score, const T* inverse_sum_exp,
                                  const T* delta);
  /// Computes the dot product of each column of `a` with the same column of `b`, with the same roundings as GEMM. If a
  /// query sees only one key, `delta` therefore equals that key's dP bit for bit, and the score's gradient is exactly
  /// zero.
  void (*dot_columns)(QueryColumns<T> a, const T* b, T* out);

  /// Converts a boolean mask to an additive one: 0 for true, and negative infinity for false.
  void (*bias_of_mask)(const bool* mask, std::int64_t count, T* bias);
  /// Adds `bias`, which has the layout of `scores`. A bias of negative infinity masks any score, even a NaN.
  void (*add_bias)(QueryColumns<T> scores, const T* bias);
  /// Whether `rows` rows of `size` contiguous elements hold no infinity and no NaN.
  bool (*are_finite)(const T* first, std::int64_t row_stride, std::int64_t rows, std::int64_t size);

  /// Copies rows of `size` contiguous elements to rows that are padded with zeros to whole vectors.
  void (*copy_rows)(const T* from, std::int64_t row_stride, std::int64_t rows, std::int64_t size, T* to);
  void (*scale)(T* x, std::int64_t count, T factor);
  void (*scale_columns)(QueryColumns<T> x, const T* factors);
};

template <class T>
const AttentionLoops<T>& attention_loops();
template <>
const AttentionLoops<float>& attention_loops();
template <>
const AttentionLoops<double>& attention_loops();

}  // namespace kiln::detail::cpu
