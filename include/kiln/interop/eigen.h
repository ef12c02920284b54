/// \file
/// Sharing memory with Eigen 3.4. A program that includes this supplies Eigen's headers itself.
///
/// `to_eigen` and `borrow_eigen` copy nothing, and each side sees the other's writes. Gradients do not cross.
#pragma once

#include <Eigen/Core>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "kiln/detail/exchange.h"
#include "kiln/error.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail::eigen {

using AnyStride = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;

/// A map holds its stride by value, and an expression holds its maps by value. So the owner of the memory, kept here,
/// lives as long as any block, transpose or sum that was made of the map.
template <int Outer, int Inner>
class OwningStride : public Eigen::Stride<Outer, Inner> {
 public:
  OwningStride(Eigen::Index outer, Eigen::Index inner, std::shared_ptr<const void> owner)
      : Eigen::Stride<Outer, Inner>(Outer == Eigen::Dynamic ? outer : Outer, Inner == Eigen::Dynamic ? inner : Inner),
        owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

template <class Number>
constexpr DType dtype_for() {
  if constexpr (std::is_same_v<Number, Eigen::half>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<Number, Eigen::bfloat16>) {
    return DType::bf16;
  } else {
    return dtype_of<Number>;
  }
}

/// A tensor as a matrix. Eigen calls the axis along which its type stores elements the inner one.
struct MatrixLayout {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t outer_stride;
  std::int64_t inner_stride;
};

[[noreturn]] inline void refuse(const AnyTensor& x, const std::string& rule) {
  throw ShapeError("to_eigen: " + to_string(x.shape()) + " with strides " + to_string(x.strides()) + ": " + rule);
}

inline void check_size(const AnyTensor& x, const char* axis, std::int64_t size, int fixed, int most) {
  if ((fixed == Eigen::Dynamic || size == fixed) && (most == Eigen::Dynamic || size <= most)) return;
  refuse(x, std::string("the number of ") + axis + " of the Eigen type is " + (fixed == most ? "" : "at most ") +
                std::to_string(most));
}

/// The stride to give Eigen for an axis. `fixed` is that of the stride's type, where 0 stands for `packed`.
inline std::int64_t checked_stride(const AnyTensor& x, const char* axis, std::int64_t size, std::int64_t stride,
                                   int fixed, std::int64_t packed) {
  const std::int64_t wanted = fixed > 0 ? fixed : packed;
  if (size == 1 || x.size() == 0) return wanted;
  // Eigen::Ref would take a stride of 0 to mean a packed axis, and read other memory.
  if (stride <= 0) refuse(x, "Eigen needs positive strides; pass contiguous()");
  if (fixed != Eigen::Dynamic && stride != wanted) {
    refuse(x, std::string("the Eigen type needs an ") + axis + " stride of " + std::to_string(wanted) +
                  "; a contiguous tensor is row-major, and its transpose column-major");
  }
  return stride;
}

template <class Plain, class Stride>
MatrixLayout checked_layout(const AnyTensor& x) {
  if (x.rank() != 2 && (x.rank() != 1 || !Plain::IsVectorAtCompileTime)) {
    refuse(x, "a matrix needs 2 axes, and a vector 1 or 2");
  }
  const AnyTensor matrix = x.rank() == 2 ? x : x.unsqueeze(Plain::ColsAtCompileTime == 1 ? 1 : 0);
  check_size(x, "rows", matrix.dim(0), Plain::RowsAtCompileTime, Plain::MaxRowsAtCompileTime);
  check_size(x, "columns", matrix.dim(1), Plain::ColsAtCompileTime, Plain::MaxColsAtCompileTime);
  constexpr int inner = Plain::IsRowMajor ? 1 : 0;
  constexpr int outer = 1 - inner;
  const std::int64_t inner_stride =
      checked_stride(x, "inner", matrix.dim(inner), matrix.strides()[inner], Stride::InnerStrideAtCompileTime, 1);
  const std::int64_t outer_stride = checked_stride(x, "outer", matrix.dim(outer), matrix.strides()[outer],
                                                   Stride::OuterStrideAtCompileTime, matrix.dim(inner) * inner_stride);
  return {matrix.dim(0), matrix.dim(1), outer_stride, inner_stride};
}

template <class T>
concept Expression = requires(T expression) { expression.derived().eval().data(); };

/// Whether the type owns its elements, as a matrix or an array does, and a view or a map does not.
template <class Dense>
inline constexpr bool is_plain = std::is_base_of_v<Eigen::PlainObjectBase<Dense>, Dense>;

template <class Dense>
auto imported(const char* operation, Dense& dense, const std::shared_ptr<const void>& owner,
              const ShareOptions& options) {
  constexpr DType dtype = dtype_for<typename Dense::Scalar>();
  constexpr bool is_vector = Dense::IsVectorAtCompileTime;
  auto* data = dense.size() == 0 ? nullptr : dense.data();
  const SharedMemory memory = {
      .data = const_cast<typename Dense::Scalar*>(data),
      .shape = is_vector ? Shape{dense.size()} : Shape{dense.rows(), dense.cols()},
      .strides = is_vector ? Strides{dense.innerStride()} : Strides{dense.rowStride(), dense.colStride()},
      .dtype = dtype,
      .owner = owner};
  constexpr bool read_only = std::is_const_v<std::remove_pointer_t<decltype(data)>>;
  return typed<(is_vector ? 1 : 2), kind_of(dtype)>(import_memory(operation, memory, options, read_only));
}

}  // namespace detail::eigen

/// An `Eigen::Map` that keeps its memory alive, as do its copies and the expressions that are made of it.
template <class Plain, class Stride = detail::eigen::AnyStride>
using EigenMap =
    Eigen::Map<Plain, Eigen::Unaligned,
               detail::eigen::OwningStride<Stride::OuterStrideAtCompileTime, Stride::InnerStrideAtCompileTime>>;

/// A map over the memory of `x`, whose element (i, j) is `x(i, j)`. `Plain` is a type of matrix or array, such as
/// `Eigen::MatrixXf` or `const Eigen::Vector3d`, and `Stride` is as for `Eigen::Map`. `x` first gets a block of its own
/// if a clone holds its block or that is read-only, so the call needs exclusive access to the storage, as a write does.
///
/// Throws `TypeError` unless `x` has the dtype of `Plain`, `ShapeError` unless the two types can express its sizes and
/// strides, `DeviceError` unless it is on the CPU, and `GradientError` if it is tracked outside a `NoGrad` scope.
template <class Plain, class Stride = detail::eigen::AnyStride>
[[nodiscard]] EigenMap<Plain, Stride> to_eigen(const AnyTensor& x, const ShareOptions& options = {}) {
  using Number = typename Plain::Scalar;
  detail::check_on_host("to_eigen", x);
  if (constexpr DType dtype = detail::eigen::dtype_for<Number>(); x.dtype() != dtype) {
    throw TypeError("to_eigen: the tensor is " + to_string(x.dtype()) + ", and the Eigen type holds " +
                    to_string(dtype) + "; convert the tensor with to");
  }
  const detail::eigen::MatrixLayout layout = detail::eigen::checked_layout<Plain, Stride>(x);
  const detail::SharedMemory memory = detail::export_memory("to_eigen", x, detail::Expressible::any_strides, options);
  return {static_cast<Number*>(memory.data),
          layout.rows,
          layout.columns,
          {layout.outer_stride, layout.inner_stride, memory.owner}};
}

/// A tensor over the memory of an Eigen matrix, array, map or view, with its strides: of rank 1 if its type is a
/// vector, and else 2. As with `borrow`, the memory must outlive the tensor and its views, unless it is that of a map
/// from `to_eigen`. Memory that is const is never written: a write moves the tensor elsewhere.
template <detail::eigen::Expression T>
[[nodiscard]] auto borrow_eigen(T&& expression, const ShareOptions& options = {}) {
  auto& dense = expression.derived();
  using Dense = std::remove_cvref_t<decltype(dense)>;
  // An indexed view may claim direct access without having it.
  static_assert((Dense::Flags & Eigen::DirectAccessBit) != 0 && requires { dense.data(); },
                "kiln: this Eigen expression has no strided memory to borrow; use from_eigen");
  static_assert(std::is_lvalue_reference_v<T> || !detail::eigen::is_plain<Dense>,
                "kiln: a temporary matrix would be gone before the tensor; use from_eigen, which takes it over");
  std::shared_ptr<const void> owner;
  // A copy of a view holds any map that it was made of.
  if constexpr (!detail::eigen::is_plain<Dense>) owner = std::make_shared<Dense>(dense);
  return detail::eigen::imported("borrow_eigen", dense, owner, options);
}

/// A tensor that owns the elements of any dense Eigen expression, with the rank that `borrow_eigen` gives. It takes
/// over the memory of a matrix that is moved or a temporary, and evaluates or copies anything else.
template <detail::eigen::Expression T>
[[nodiscard]] auto from_eigen(T&& expression) {
  // Even a reference may be to a temporary, as that from `solver(m).eigenvalues()` is.
  using Dense = std::remove_reference_t<decltype(expression.derived())>;
  using Source = std::conditional_t<std::is_lvalue_reference_v<T>, Dense&, Dense&&>;
  const auto owner = std::make_shared<typename Dense::PlainObject>(static_cast<Source>(expression.derived()));
  return detail::eigen::imported("from_eigen", *owner, owner, {.immutable = true});
}

}  // namespace kiln
