/// \file
/// New tensors of constant or regular content.
///
/// Sizes in braces or a `std::array` give a static rank; a `Shape` or a vector gives `dynamic`. A negative size
/// throws `ShapeError`, and a dtype of another kind `TypeError`.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "kiln/tensor.h"

namespace kiln {

/// Which axis of its results `meshgrid` gives to each vector.
enum class GridIndexing : std::uint8_t {
  /// Vector `i` runs along axis `i`, as in PyTorch.
  ij,
  /// The first two are swapped, as in NumPy, so that `x` runs along the rows of an image.
  xy,
};

struct MeshgridOptions {
  GridIndexing indexing = GridIndexing::ij;
};

namespace detail {

AnyTensor full(const char* operation, const Shape& shape, const Scalar& value, Kind kind, const TensorOptions& options);
AnyTensor full_like(const char* operation, const AnyTensor& x, const Scalar& value, const TensorOptions& options);
AnyTensor create(const Shape& shape, DType dtype);
AnyTensor arange(const Scalar& start, const Scalar& stop, const Scalar& step, Kind kind, const TensorOptions& options);
AnyTensor eye(std::int64_t rows, std::int64_t columns, Kind kind, const TensorOptions& options);
AnyTensor one_hot(const AnyTensor& indices, std::optional<std::int64_t> classes, Kind kind,
                  const TensorOptions& options);
TensorList meshgrid(const TensorList& vectors, const MeshgridOptions& options);

template <class... Ts>
constexpr Kind widest_kind() {
  if (((NumberTraits<Ts>::kind == Complex) || ...)) return Complex;
  if (((NumberTraits<Ts>::kind == Float) || ...)) return Float;
  return ((NumberTraits<Ts>::kind == Int) || ...) ? Int : Bool;
}

}  // namespace detail

/// All zero: `zeros({2, 3})`, `zeros<Int>({4}, {.dtype = DType::i32})`.
template <Kind K = Float, class Sizes = Shape>
[[nodiscard]] auto zeros(const Sizes& sizes, const TensorOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), K>(detail::full("zeros", sizes, false, K, options));
}
template <Kind K = Float, std::size_t N>
[[nodiscard]] auto zeros(const detail::Size (&sizes)[N], const TensorOptions& options = {}) {
  return zeros<K, detail::Size[N]>(sizes, options);
}

/// All one.
template <Kind K = Float, class Sizes = Shape>
[[nodiscard]] auto ones(const Sizes& sizes, const TensorOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), K>(detail::full("ones", sizes, true, K, options));
}
template <Kind K = Float, std::size_t N>
[[nodiscard]] auto ones(const detail::Size (&sizes)[N], const TensorOptions& options = {}) {
  return ones<K, detail::Size[N]>(sizes, options);
}

/// All `value`, of the kind that is named or else that of the value: `full({2}, 7)` is `Int`, `full<Float>({2}, 7)`
/// is not. Throws `ValueError` if an integer dtype cannot hold the value.
template <Kind K, class Sizes = Shape>
[[nodiscard]] auto full(const Sizes& sizes, const detail::Number auto& value, const TensorOptions& options = {}) {
  return detail::typed<detail::rank_of<Sizes>(), K>(
      detail::full("full", sizes, detail::scalar_for<K>(value), K, options));
}
template <Kind K, std::size_t N>
[[nodiscard]] auto full(const detail::Size (&sizes)[N], const detail::Number auto& value,
                        const TensorOptions& options = {}) {
  return full<K, detail::Size[N]>(sizes, value, options);
}
template <class Sizes = Shape, detail::Number T>
[[nodiscard]] auto full(const Sizes& sizes, const T& value, const TensorOptions& options = {}) {
  return full<detail::widest_kind<T>(), Sizes>(sizes, value, options);
}
template <detail::Number T, std::size_t N>
[[nodiscard]] auto full(const detail::Size (&sizes)[N], const T& value, const TensorOptions& options = {}) {
  return full<detail::widest_kind<T>(), detail::Size[N]>(sizes, value, options);
}

/// A tensor of rank 0. Its kind is chosen as for `full`.
template <Kind K>
[[nodiscard]] Tensor<0, K> scalar(const detail::Number auto& value, const TensorOptions& options = {}) {
  return detail::typed<0, K>(detail::full("scalar", {}, detail::scalar_for<K>(value), K, options));
}
template <detail::Number T>
[[nodiscard]] auto scalar(const T& value, const TensorOptions& options = {}) {
  return scalar<detail::widest_kind<T>()>(value, options);
}

/// With the shape of `x` and, by default, its dtype and device. A quantized `x` gives f32.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> zeros_like(const Tensor<Rank, K>& x, const TensorOptions& options = {}) {
  return detail::typed<Rank, K>(detail::full_like("zeros_like", x, false, options));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> ones_like(const Tensor<Rank, K>& x, const TensorOptions& options = {}) {
  return detail::typed<Rank, K>(detail::full_like("ones_like", x, true, options));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> full_like(const Tensor<Rank, K>& x, const detail::Number auto& value,
                                        const TensorOptions& options = {}) {
  return detail::typed<Rank, K>(detail::full_like("full_like", x, detail::scalar_for<K>(value), options));
}

/// All zero, with the kind and dtype of `T`: `create<std::int32_t>(5, 10)`.
template <class T>
[[nodiscard]] auto create(std::integral auto... sizes) {
  static_assert(sizeof...(sizes) > 0, "kiln: create needs at least one size; scalar(v) makes a tensor of rank 0");
  return detail::typed<int{sizeof...(sizes)}, kind_of(dtype_of<T>)>(detail::create(Shape{sizes...}, dtype_of<T>));
}
/// Throws `ShapeError` for a shape with no sizes.
template <class T, class Sizes = Shape>
  requires std::is_class_v<Sizes>
[[nodiscard]] auto create(const Sizes& sizes) {
  return detail::typed<detail::rank_of<Sizes>(), kind_of(dtype_of<T>)>(detail::create(sizes, dtype_of<T>));
}
template <class T, std::size_t N>
[[nodiscard]] auto create(const detail::Size (&sizes)[N]) {
  return detail::typed<int{N}, kind_of(dtype_of<T>)>(detail::create(sizes, dtype_of<T>));
}

/// `start`, `start + step`, ... up to but without `stop`: `Int` if all three are integers, else `Float`.
/// Throws `ValueError` for a step that is zero or leads away from `stop`.
template <detail::Number Start, detail::Number Stop, detail::Number Step>
[[nodiscard]] auto arange(const Start& start, const Stop& stop, const Step& step, const TensorOptions& options = {}) {
  constexpr Kind kind = detail::widest_kind<int, Start, Stop, Step>();
  static_assert(kind != Complex, "kiln: arange needs real numbers; multiply its result by a complex one");
  return detail::typed<1, kind>(detail::arange(detail::scalar_for<kind>(start), detail::scalar_for<kind>(stop),
                                               detail::scalar_for<kind>(step), kind, options));
}
[[nodiscard]] auto arange(const detail::Number auto& start, const detail::Number auto& stop,
                          const TensorOptions& options = {}) {
  return arange(start, stop, 1, options);
}
[[nodiscard]] auto arange(const detail::Number auto& stop, const TensorOptions& options = {}) {
  return arange(0, stop, 1, options);
}

/// `count` evenly spaced values, of which the first is exactly `start` and the last exactly `stop`. Throws `ValueError`
/// unless both are finite.
[[nodiscard]] Tensor<1> linspace(detail::Constant start, detail::Constant stop, detail::Size count,
                                 const TensorOptions& options = {});

/// Ones on the diagonal and zeros elsewhere: `eye(3)`, `eye<Bool>(2, 3)`.
template <Kind K = Float>
[[nodiscard]] Tensor<2, K> eye(detail::Size rows, detail::Size columns, const TensorOptions& options = {}) {
  return detail::typed<2, K>(detail::eye(rows, columns, K, options));
}
template <Kind K = Float>
[[nodiscard]] Tensor<2, K> eye(detail::Size size, const TensorOptions& options = {}) {
  return eye<K>(size, size, options);
}

/// A new last axis of `classes` entries, with a one at each index and zeros elsewhere: `one_hot<Float>(labels, 10)`.
/// By default there is one class more than the largest index. Throws `IndexError` for an index that is no class.
template <Kind K = Int, int Rank, Kind IndexKind>
[[nodiscard]] auto one_hot(const Tensor<Rank, IndexKind>& indices, std::optional<std::int64_t> classes = {},
                           const TensorOptions& options = {}) {
  const AnyTensor& index = detail::index_operand("one_hot", indices);
  return detail::typed<detail::changed_rank<Rank, 1>(), K, IndexKind>(detail::one_hot(index, classes, K, options));
}

/// The coordinates of a grid: `auto [row, column] = meshgrid({arange(2), arange(3)})`. Each result has an axis for
/// each vector, and repeats its own vector along the others. Throws `ShapeError` for an input that is no vector.
template <int Rank, Kind K, std::size_t N>
[[nodiscard]] auto meshgrid(const Tensor<Rank, K> (&vectors)[N], const MeshgridOptions& options = {}) {
  static_assert(Rank == dynamic || Rank == 1, "kiln: meshgrid needs tensors of rank 1; use flatten()");
  detail::TensorList grids = detail::meshgrid(detail::TensorList(vectors, vectors + N), options);
  std::array<detail::ResultTensor<int{N}, K>, N> result;
  for (std::size_t i = 0; i < N; ++i) result[i] = detail::typed<int{N}, K>(std::move(grids[i]));
  return result;
}

}  // namespace kiln
