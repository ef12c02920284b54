// The inner loops of attention other than its matrix products.
#pragma once

#include <cstdint>

#include "backend/attention.h"

namespace kiln::detail::cpu {

/// The number of queries in a panel, one in each lane. It is the width of the widest GEMM panel of any target.
template <class T>
inline constexpr std::int64_t panel_queries = 256 / sizeof(T);

/// A row of a panel is followed by an unused cache line, so that a few of its columns spread over all sets of L1.
template <class T>
inline constexpr std::int64_t panel_stride = panel_queries<T> + 64 / sizeof(T);

/// A matrix with one column for each query of a panel. Its row stride is `panel_stride`, and `columns` is a whole
/// number of vectors. The softmax and dropout may write zeros or garbage beyond it, up to a multiple of four rows and
/// of two vectors.
template <class T>
struct QueryColumns {
  T* first;
  std::int64_t rows;
  std::int64_t columns;
};

/// What the backward pass knows of each query of a panel.
template <class T>
struct QueryStatistics {
  const T* max_score;
  const T* inverse_sum_exp;
  /// The sum over all keys of each probability times its gradient.
  const T* delta;
};

/// A tile's probabilities and the gradients of its scores, rounded to pairs along the axis that each name ends with.
/// The row stride of each is `panel_stride`.
struct BackwardPairs {
  float* probabilities_by_queries;
  float* gradients_by_queries;
  float* gradients_by_keys;
};

/// The state of an online softmax is two numbers for each query: `max_score`, a finite upper bound on the scores so
/// far, and `sum_exp`, the sum of `exp(score - max_score)` over those scores.
template <class T>
struct AttentionLoops {
  /// Updates each query's online softmax with the scores of more keys, and replaces those scores by their exponentials.
  /// `factors` receives the factor that rescales each query's earlier weighted sum to the new maximum.
  /// If `pairs` is not null, the exponentials go there instead, with each two rows rounded to a row of pairs.
  void (*online_softmax_columns)(QueryColumns<T> scores, T* max_score, T* sum_exp, T* factors, T* pairs);
  /// The same update for a single query whose scores are contiguous. It returns the factor.
  T (*online_softmax_row)(T* scores, std::int64_t keys, T* max_score, T* sum_exp);
  /// Replaces `scores` by probabilities P, and their `gradients` dP by the gradients of the scores, `P * (dP - delta)`.
  /// It returns true only if all results are finite.
  bool (*online_softmax_backward)(QueryColumns<T> scores, T* gradients, const QueryStatistics<T>& each);
  /// The same for f32, but it leaves its inputs as they are and writes pairs.
  bool (*online_softmax_backward_to_pairs)(QueryColumns<T> scores, const T* gradients, const QueryStatistics<T>& each,
                                           const BackwardPairs& to);
  /// Computes the dot product of each column of `a` with the same column of `b`, with the same roundings as GEMM. If a
  /// query sees only one key, `delta` therefore equals that key's dP bit for bit, and the score's gradient is exactly
  /// zero. If `rounds`, the elements of `b` are first rounded to bf16.
  void (*dot_columns)(QueryColumns<T> a, const T* b, bool rounds, T* out);

  /// Replaces each score `s` by `cap * tanh(s / cap)`. `slopes`, unless null, receives the derivatives in the same
  /// layout, with 0 for that of a NaN.
  void (*cap_scores)(QueryColumns<T> scores, T cap, T* slopes);
  /// Writes 0 for each weight that is dropped, and the scale for the others. A column's random numbers begin at its
  /// entry of `blocks`, counted from the start of the dropout. There is one for each query of a whole panel.
  void (*draw_dropout)(QueryColumns<T> factors, const AttentionDropout& dropout, const std::uint64_t* blocks);

  /// Converts a boolean mask to an additive one: 0 for true, and negative infinity for false.
  void (*bias_of_mask)(const bool* mask, std::int64_t count, T* bias);
  /// Adds `bias`, which has the layout of `scores`. A bias of negative infinity masks any score, even a NaN.
  void (*add_bias)(QueryColumns<T> scores, const T* bias);
  /// The same with one entry of `bias` for each row.
  void (*add_bias_of_keys)(QueryColumns<T> scores, const T* bias);
  /// Whether `rows` rows of `size` contiguous elements hold no NaN, and no magnitude of `limit` or more.
  bool (*are_below)(const T* first, std::int64_t row_stride, std::int64_t rows, std::int64_t size, T limit);

  /// Copies rows of `size` contiguous elements to rows that are padded with zeros to whole vectors.
  void (*copy_rows)(const T* from, std::int64_t row_stride, std::int64_t rows, std::int64_t size, T* to);
  void (*scale)(T* x, std::int64_t count, T factor);
  void (*scale_matrix)(QueryColumns<T> x, T factor);
  void (*scale_columns)(QueryColumns<T> x, const T* factors);
  /// `factors` has the layout of `x`.
  void (*multiply_elements)(QueryColumns<T> x, const T* factors);
};

template <class T>
const AttentionLoops<T>& attention_loops();
template <>
const AttentionLoops<float>& attention_loops();
template <>
const AttentionLoops<double>& attention_loops();

}  // namespace kiln::detail::cpu
