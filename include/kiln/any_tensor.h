/// \file
/// The tensor whose rank and kind are run-time properties.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/detail/debugger.h"
#include "kiln/detail/pool.h"
#include "kiln/detail/scalar.h"
#include "kiln/device.h"
#include "kiln/dtype.h"
#include "kiln/shape.h"

namespace kiln {

template <int Rank, Kind K = Float>
class Tensor;

template <class T>
class Buffer;

/// A tensor whose rank and kind are known only at run time, for lists of mixed tensors, files, bridges and
/// interpreters. Every operation takes it, also beside typed tensors and numbers, and then returns an `AnyTensor`. What
/// does not compile for a typed tensor throws `TypeError` or `ShapeError` for this one.
///
/// It is a specialization of `Tensor`, so a function template over `Tensor<Rank, K>` takes it too.
using AnyTensor = Tensor<dynamic, detail::dynamic_kind>;

/// Part of an axis, as Python's `start:stop:step`: negative bounds count from the end, bounds past the end are
/// clipped, and a missing bound means "all the way". `Range{}` is the whole axis, `Range{1}` all but
/// its first entry, and `Range{.step = -1}` its reverse.
struct Range {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};

/// The optional settings of a new tensor.
struct TensorOptions {
  /// It must belong to the tensor's kind. The default is `default_dtype(kind)`.
  std::optional<DType> dtype = {};
  /// The default is `default_device()`.
  std::optional<Device> device = {};
};

namespace detail {

struct View;
struct Access;

void fill(const AnyTensor& x, const Scalar& value);
/// `x.to(dtype)`, where `dtype` must be of `kind`. The default is the dtype of `x` if that is, else the kind's own.
AnyTensor convert(const AnyTensor& x, Kind kind, std::optional<DType> dtype);

/// One argument of `slice`.
struct Selector {
  Selector(const Range& part) : range(part) {}
  Selector(const Integer auto& position) : index(Size(position)) {}

  Range range;
  std::optional<std::int64_t> index;
};

}  // namespace detail

/// The class behind `AnyTensor`. Every `Tensor` converts to it, and the result is the same handle: same storage, same
/// leaf. `as` leads back. The methods are those of `Tensor`, where they are described.
template <>
class Tensor<dynamic, detail::dynamic_kind> {
 public:
  Tensor() = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : view_(std::exchange(other.view_, nullptr)) {}
  Tensor& operator=(const Tensor& other) & noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) & noexcept {
    const AnyTensor previous(std::exchange(view_, std::exchange(other.view_, nullptr)));
    return *this;
  }
  ~Tensor() {
    if (view_ != nullptr) release();
  }

  /// For `if (all(x > 0))`. Throws `TypeError` unless the kind is `Bool`, and `ShapeError` unless there is exactly one
  /// element. `has_value` tells whether the handle refers to a tensor.
  explicit operator bool() const;

  /// The same handle with a static type. Throws `ShapeError` for another rank and `TypeError` for another kind.
  template <int Rank, Kind K = Float>
  [[nodiscard]] Tensor<Rank, K> as() const;

  bool has_value() const { return view_ != nullptr; }
  const Shape& shape() const&;
  Shape shape() const&& { return shape(); }
  const Strides& strides() const&;
  Strides strides() const&& { return strides(); }
  int rank() const { return shape().rank(); }
  std::int64_t dim(std::int64_t axis) const;
  std::int64_t size() const;
  std::int64_t byte_size() const;
  DType dtype() const;
  Kind kind() const { return kind_of(dtype()); }
  Device device() const;
  bool is_contiguous() const;

  [[nodiscard]] AnyTensor reshape(const Shape& sizes) const;
  [[nodiscard]] AnyTensor view(const Shape& sizes) const;
  [[nodiscard]] AnyTensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  template <int First, int Last = -1>
  [[nodiscard]] AnyTensor flatten() const {
    return flatten(First, Last);
  }
  [[nodiscard]] AnyTensor squeeze(std::int64_t axis) const;
  [[nodiscard]] AnyTensor unsqueeze(std::int64_t axis) const;
  [[nodiscard]] AnyTensor transpose() const;
  [[nodiscard]] AnyTensor swap_dims(std::int64_t first, std::int64_t second) const;
  [[nodiscard]] AnyTensor permute(const Axes& order) const;
  [[nodiscard]] AnyTensor movedim(std::int64_t from, std::int64_t to) const;
  [[nodiscard]] AnyTensor expand(const Shape& sizes) const;
  [[nodiscard]] AnyTensor flip(const Axes& axes) const;
  [[nodiscard]] AnyTensor flip(const detail::Integer auto& axis) const { return flip(Axes{axis}); }
  [[nodiscard]] AnyTensor narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const;
  [[nodiscard]] AnyTensor unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const;
  [[nodiscard]] AnyTensor diagonal(std::int64_t offset = 0, std::int64_t first = 0, std::int64_t second = 1) const;
  template <std::convertible_to<detail::Selector>... Selectors>
  [[nodiscard]] AnyTensor slice(const Selectors&... selectors) const {
    return select({selectors...});
  }

  [[nodiscard]] AnyTensor clone() const;
  [[nodiscard]] AnyTensor contiguous() const { return clone(); }
  /// Unlike `Tensor::to`, this takes a dtype of any kind.
  [[nodiscard]] AnyTensor to(DType target) const;
  [[nodiscard]] AnyTensor to(Device device) const;
  template <Kind NewKind>
  [[nodiscard]] AnyTensor to(std::optional<DType> target = {}) const {
    return detail::convert(*this, NewKind, target);
  }

  template <class T>
  T item() const {
    T value{};
    read_item(dtype_of<T>, &value);
    return value;
  }
  template <class T>
  std::vector<T> to_vector() const;
  template <class T>
  [[nodiscard]] Buffer<T> buffer() const;

  template <detail::Number T>
  void fill(const T& value) const {
    detail::fill(*this, detail::NumberTraits<T>::scalar(value));
  }
  void assign(const AnyTensor& value) const;

  bool requires_grad() const;
  [[nodiscard]] AnyTensor require_grad() const;
  [[nodiscard]] AnyTensor detach() const;

  AnyTensor eval() const;  // NOLINT(modernize-use-nodiscard): called for its effect

 private:
  friend struct detail::Access;

  explicit Tensor(detail::View* view) : view_(view) {}

  void release() noexcept;
  void check_type(int rank, Kind kind) const;
  AnyTensor select(std::initializer_list<detail::Selector> selectors) const;
  void read_item(DType target, void* destination) const;
  void read_all(DType target, void* destination) const;

  detail::View* view_ = nullptr;
};

namespace detail {

using TensorList = PoolVector<AnyTensor>;

/// Gives the library's internals access to the private parts of handles.
struct Access {
  static View* view(const AnyTensor& x) { return x.view_; }
  /// Takes over one reference to `view`.
  static AnyTensor adopt(View* view) { return AnyTensor(view); }
  template <int Rank, Kind K>
  static const AnyTensor& untyped(const Tensor<Rank, K>& x) {
    return x.any_;
  }
  template <int Rank, Kind K>
  static Tensor<Rank, K> typed(AnyTensor&& x) {
    return Tensor<Rank, K>(Access{}, std::move(x));
  }
};

/// The type of an operation's result: `Tensor<Rank, K>`, unless `K` or the kind of another operand is `dynamic_kind`.
template <int Rank, Kind K, Kind... OperandKinds>
using ResultTensor =
    std::conditional_t<((K == dynamic_kind) || ... || (OperandKinds == dynamic_kind)), AnyTensor, Tensor<Rank, K>>;

/// `x` as that type. The caller knows the rank and the kind to be right.
template <int Rank, Kind K = Float, Kind... OperandKinds>
ResultTensor<Rank, K, OperandKinds...> typed(AnyTensor&& x) {
  if constexpr (std::is_same_v<ResultTensor<Rank, K, OperandKinds...>, AnyTensor>) {
    return std::move(x);
  } else {
    return Access::typed<Rank, K>(std::move(x));
  }
}

/// `x` as an `AnyTensor`, without the cost of a copy.
template <int Rank, Kind K>
const AnyTensor& untyped(const Tensor<Rank, K>& x) {
  if constexpr (K == dynamic_kind) {
    return x;  // NOLINT(bugprone-return-const-ref-from-parameter): a typed tensor gives its member in the same way
  } else {
    return Access::untyped(x);
  }
}

/// Throws `MemoryError` for a vector of `count` elements.
[[noreturn]] void throw_vector_too_large(std::int64_t count);

}  // namespace detail

template <int Rank, Kind K>
Tensor<Rank, K> AnyTensor::as() const {
  if constexpr (K != detail::dynamic_kind) check_type(Rank, K);
  return detail::typed<Rank, K>(AnyTensor(*this));
}

template <class T>
std::vector<T> AnyTensor::to_vector() const {
  // std::vector<bool> has no array to fill, so its elements come by way of bytes.
  std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> values;
  const std::int64_t count = size();
  try {
    values.resize(static_cast<std::size_t>(count));
  } catch (const std::exception&) {
    detail::throw_vector_too_large(count);
  }
  read_all(dtype_of<T>, values.data());
  if constexpr (std::same_as<T, bool>) {
    return {values.begin(), values.end()};
  } else {
    return values;
  }
}

}  // namespace kiln
