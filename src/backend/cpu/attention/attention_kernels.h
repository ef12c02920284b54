// The inner loops of attention, apart from its matrix products, and of rotary position embeddings.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// The queries that are handled together, one to a lane: as many as the widest panel of a matrix product has columns.
template <class T>
inline constexpr std::int64_t panel_queries = 256 / sizeof(T);

/// A matrix with a column for each query of a panel. Its rows are `panel_queries` apart, and it has whole vectors.
template <class T>
struct QueryColumns {
  T* first;
  std::int64_t rows;
  std::int64_t columns;
};

/// A softmax that has seen some of its keys is a pair of numbers: a finite bound on their scores, `largest`, and the
/// `total` of `exp(score - largest)`.
template <class T>
struct AttentionLoops {
  /// Takes the scores of more keys into each query's softmax, and replaces them by their exponentials. `factors`
  /// receives what scales the weighted sums of the earlier values to the new bound.
  void (*absorb_columns)(QueryColumns<T> scores, T* largest, T* total, T* factors);
  /// The same for one query, whose scores are a row. It returns the factor.
  T (*absorb_row)(T* scores, std::int64_t keys, T* largest, T* total);
  /// Replaces `scores` by probabilities, and the `gradients` of those by the gradients of the scores. `expected` is the
  /// mean of each query's `gradients` under its probabilities. It returns whether all results are finite.
  bool (*differentiate_scores)(QueryColumns<T> scores, T* gradients, const T* largest, const T* inverse_total,
                               const T* expected);
  /// The dot product of each column of `a` with that of `b`, rounded step by step as in a matrix product. So if a query
  /// sees one key, `expected` is that key's gradient to the bit, and the score's gradient is exactly zero.
  void (*dot_columns)(QueryColumns<T> a, const T* b, T* out);

  /// 0 for true, and negative infinity for false.
  void (*bias_of_mask)(const bool* mask, std::int64_t count, T* bias);
  /// Adds `bias`, in the same layout. Negative infinity hides any score, even a NaN.
  void (*add_bias)(QueryColumns<T> scores, const T* bias);
  /// Whether rows of `size` adjacent elements hold no infinity and no NaN.
  bool (*are_finite)(const T* first, std::int64_t row_stride, std::int64_t rows, std::int64_t size);

  /// Copies rows of `size` adjacent elements to rows of whole vectors, padded with zeros.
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

/// One row of `AttentionKernels::rotate`.
using RotateKernel = void (*)(const float* x, const float* cosines, const float* sines, std::int64_t pairs, float* out);
RotateKernel rotate_kernel(bool neighbours);

}  // namespace kiln::detail::cpu
