/// \file
/// Selecting and replacing elements by indices, ranges and masks. Nothing here writes to its arguments.
///
/// `scatter`, `scatter_nd`, `index_add` and `slice_assign` return a changed copy. If they are given the only handle to
/// a tensor, as in `x = index_add(std::move(x), ...)`, the result takes over its memory and only the changes cost time.
/// A call that throws for a bad argument leaves that tensor as it was. A GPU finds a bad index only later, when the
/// result is read, and by then the tensor is gone.
///
/// An index out of range throws `IndexError`, and shapes that do not fit `ShapeError`. Values that go into a tensor
/// are of its kind, or `Float` for a `Complex` one, and are converted to its dtype. Results do not depend on the number
/// of threads.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

/// What becomes of an element and the values that are scattered to it.
enum class ScatterMode : std::uint8_t {
  /// The last value in row-major order replaces it, and alone gets the gradient.
  assign,
  /// They are added to it. For `Bool` that is "or".
  add,
  /// The largest of it and them, or NaN if there is one. Ties share the gradient. `Complex` throws `TypeError`.
  max,
  /// Likewise the smallest.
  min,
};

/// The optional settings of `scatter` and `scatter_nd`.
struct ScatterOptions {
  ScatterMode mode = ScatterMode::assign;
};

/// The optional settings of `embedding`.
struct EmbeddingOptions {
  detail::NamedOnly named = {};
  /// A row that gets no gradient. A negative one counts from the end.
  std::optional<std::int64_t> padding_index = {};
};

namespace detail {

AnyTensor gather(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices);
AnyTensor take(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices);
AnyTensor gather_nd(const AnyTensor& x, const AnyTensor& indices);
AnyTensor embedding(const AnyTensor& indices, const AnyTensor& weight, const EmbeddingOptions& options);
AnyTensor scatter(AnyTensor&& x, std::int64_t axis, const AnyTensor& indices, const Operand& values,
                  const ScatterOptions& options);
AnyTensor index_add(AnyTensor&& x, std::int64_t axis, const AnyTensor& indices, const Operand& values);
AnyTensor scatter_nd(AnyTensor&& x, const AnyTensor& indices, const Operand& values, const ScatterOptions& options);
AnyTensor slice_assign(AnyTensor&& x, std::span<const Selector> selectors, const Operand& values);
AnyTensor mask_fill(const AnyTensor& x, const AnyTensor& mask, const Scalar& value);
AnyTensor mask_select(const AnyTensor& x, const AnyTensor& mask);
AnyTensor nonzero(const AnyTensor& x);

/// The untyped handle of `x`, for the core to move from once the arguments have passed its checks.
template <int Rank, Kind K>
AnyTensor&& untyped_rvalue(Tensor<Rank, K>& x) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): `x` itself is not const
  return std::move(const_cast<AnyTensor&>(untyped(x)));
}

/// The kind `K` of a tensor into which `Values` go.
template <Kind K, class Values>
constexpr Kind stored_kind() {
  static_assert(K != Float || static_kind<Values> != Complex,
                "kiln: a Float tensor cannot hold complex values; convert it with .to<Complex>()");
  return common_kind<ResultTensor<dynamic, K>, Values>();
}

/// The rank of `take`.
template <int Rank, int IndexRank>
constexpr int taken_rank() {
  constexpr int others = changed_rank<Rank, -1>();
  return IndexRank == dynamic ? dynamic : changed_rank<others, IndexRank == dynamic ? 0 : IndexRank>();
}

}  // namespace detail

/// One element of `x` for each index: along axis 1, `result(i, j) = x(i, indices(i, j))`. The result has the shape of
/// `indices`, which may be no larger than `x` on the other axes. As in PyTorch, indices are not negative.
template <int Rank, Kind K, int IndexRank, Kind IndexKind>
[[nodiscard]] auto gather(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices) {
  const AnyTensor& index = detail::index_operand("gather", indices);
  static_assert(detail::ranks_agree(Rank, IndexRank),
                "kiln: gather needs indices of the tensor's rank; take selects whole slices");
  return detail::typed<IndexRank, K, IndexKind>(detail::gather(x, axis, index));
}

/// Whole slices of `x`: `take(x, 0, rows)`. The axes of `indices` replace `axis` in the result's shape. As in NumPy,
/// negative indices count from the end.
template <int Rank, Kind K, int IndexRank, Kind IndexKind>
[[nodiscard]] auto take(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices) {
  const AnyTensor& index = detail::index_operand("take", indices);
  return detail::typed<detail::taken_rank<Rank, IndexRank>(), K, IndexKind>(
      detail::take(detail::operand_changing_rank<-1>("take", x), axis, index));
}

/// Elements or slices of `x` by several indices each, as ONNX's GatherND: the last axis of `indices`, of size `d`,
/// addresses the first `d` axes of `x`, so `gather_nd(x, nonzero(mask))` gives the elements under a mask. The result's
/// shape is the other axes of `indices`, then the other axes of `x`. Negative indices count from the end.
template <int Rank, Kind K, int IndexRank, Kind IndexKind>
[[nodiscard]] auto gather_nd(const Tensor<Rank, K>& x, const Tensor<IndexRank, IndexKind>& indices) {
  const AnyTensor& index = detail::index_operand("gather_nd", indices);
  static_assert(Rank != 0 && IndexRank != 0,
                "kiln: the last axis of the indices addresses axes of the tensor, so both need one");
  return detail::typed<dynamic, K, IndexKind>(detail::gather_nd(x, index));
}

/// The row of `weight`, [rows, features], for each index: [indices..., features]. Indices are not negative. Of a
/// quantized table only the chosen rows are dequantized.
template <int IndexRank, Kind IndexKind, int Rank, Kind K>
[[nodiscard]] auto embedding(const Tensor<IndexRank, IndexKind>& indices, const Tensor<Rank, K>& weight,
                             const EmbeddingOptions& options = {}) {
  KILN_REQUIRE_KIND("embedding", indices, integers, "embedding takes the Int indices first, then the weight");
  KILN_REQUIRE_RANK("embedding", weight, 2, 2,
                    "the weight of an embedding is [rows, features]; take selects other slices");
  return detail::typed<detail::changed_rank<IndexRank, 1>(), K, IndexKind>(detail::embedding(
      detail::operand_changing_rank<1>("embedding", indices), detail::float_operand("embedding", weight), options));
}

/// `x` with `values` put where `gather` would find them: along axis 1, `result(i, indices(i, j)) = values(i, j)`.
/// `values` is a number, or a tensor at least as large as `indices` on every axis. Indices are not negative.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto scatter(Tensor<Rank, K>&& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices,
                           const Values& values, const ScatterOptions& options = {}) {
  const AnyTensor& index = detail::index_operand("scatter", indices);
  static_assert(
      detail::ranks_agree(Rank, IndexRank) &&
          (detail::Number<Values> || detail::ranks_agree(Rank, detail::static_rank<Values>)),
      "kiln: scatter needs indices and values of the tensor's rank; index_add and scatter_nd write whole slices");
  return detail::typed<Rank, detail::stored_kind<K, Values>(), IndexKind>(
      detail::scatter(detail::untyped_rvalue(x), axis, index, values, options));
}

/// The same for a tensor that stays.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto scatter(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices,
                           const Values& values, const ScatterOptions& options = {}) {
  return scatter(Tensor<Rank, K>(x), axis, indices, values, options);
}

/// `x` with whole slices added: along axis 0, row `i` of `values` is added to row `indices(i)`. `values` is a number,
/// or has the shape of `take(x, axis, indices)`. Indices are not negative.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto index_add(Tensor<Rank, K>&& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices,
                             const Values& values) {
  const AnyTensor& index = detail::index_operand("index_add", indices);
  static_assert(
      detail::Number<Values> || detail::ranks_agree(detail::taken_rank<Rank, IndexRank>(), detail::static_rank<Values>),
      "kiln: index_add needs values of the shape of take(x, axis, indices)");
  detail::operand_changing_rank<-1>("index_add", x);
  return detail::typed<Rank, detail::stored_kind<K, Values>(), IndexKind>(
      detail::index_add(detail::untyped_rvalue(x), axis, index, values));
}

/// The same for a tensor that stays.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto index_add(const Tensor<Rank, K>& x, detail::Size axis, const Tensor<IndexRank, IndexKind>& indices,
                             const Values& values) {
  return index_add(Tensor<Rank, K>(x), axis, indices, values);
}

/// `x` with `values` put where `gather_nd` would find them. `values` is a number, or has the shape of that result.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto scatter_nd(Tensor<Rank, K>&& x, const Tensor<IndexRank, IndexKind>& indices, const Values& values,
                              const ScatterOptions& options = {}) {
  const AnyTensor& index = detail::index_operand("scatter_nd", indices);
  static_assert(Rank != 0 && IndexRank != 0,
                "kiln: the last axis of the indices addresses axes of the tensor, so both need one");
  return detail::typed<Rank, detail::stored_kind<K, Values>(), IndexKind>(
      detail::scatter_nd(detail::untyped_rvalue(x), index, values, options));
}

/// The same for a tensor that stays.
template <int Rank, Kind K, int IndexRank, Kind IndexKind, detail::TensorOrNumber Values>
[[nodiscard]] auto scatter_nd(const Tensor<Rank, K>& x, const Tensor<IndexRank, IndexKind>& indices,
                              const Values& values, const ScatterOptions& options = {}) {
  return scatter_nd(Tensor<Rank, K>(x), indices, values, options);
}

/// `x` with the part replaced that `slice` would give: `slice_assign(x, {0, Range{1, 3}}, values)`. `values` is a
/// number, or broadcasts to that part. Unlike `x.slice(...).assign(values)` it has a gradient.
template <int Rank, Kind K, detail::TensorOrNumber Values, class Selectors = std::initializer_list<detail::Selector>>
[[nodiscard]] auto slice_assign(Tensor<Rank, K>&& x, const Selectors& selectors, const Values& values) {
  static_assert(Rank == dynamic || detail::static_rank<Values> <= Rank,
                "kiln: the values have more axes than the tensor");
  return detail::typed<Rank, detail::stored_kind<K, Values>()>(detail::slice_assign(
      detail::untyped_rvalue(x), detail::PoolVector<detail::Selector>(selectors.begin(), selectors.end()), values));
}

/// The same for a tensor that stays.
template <int Rank, Kind K, detail::TensorOrNumber Values, class Selectors = std::initializer_list<detail::Selector>>
[[nodiscard]] auto slice_assign(const Tensor<Rank, K>& x, const Selectors& selectors, const Values& values) {
  return slice_assign(Tensor<Rank, K>(x), selectors, values);
}

/// `x` with `value` wherever `mask` is true; the two tensors broadcast. To fill from a tensor use `where`.
template <int Rank, Kind K, int MaskRank, Kind MaskKind, detail::Number Value>
[[nodiscard]] auto mask_fill(const Tensor<Rank, K>& x, const Tensor<MaskRank, MaskKind>& mask, const Value& value) {
  constexpr int rank = detail::broadcast_rank<Tensor<Rank, K>, Tensor<MaskRank, MaskKind>>();
  return detail::typed<rank, K, MaskKind>(
      detail::mask_fill(x, detail::bool_operand("mask_fill", mask), detail::scalar_for<K>(value)));
}

/// The elements of `x` where `mask` is true, in row-major order; the two broadcast.
template <int Rank, Kind K, int MaskRank, Kind MaskKind>
[[nodiscard]] auto mask_select(const Tensor<Rank, K>& x, const Tensor<MaskRank, MaskKind>& mask) {
  return detail::typed<1, K, MaskKind>(detail::mask_select(x, detail::bool_operand("mask_select", mask)));
}

/// The i64 indices of the elements that are not zero, in row-major order: [count, rank of x].
template <int Rank, Kind K>
[[nodiscard]] auto nonzero(const Tensor<Rank, K>& x) {
  return detail::typed<2, Int, K>(detail::nonzero(x));
}

}  // namespace kiln
