/// \file
/// The typed tensor: its shape, views, elements, conversions and tracking. Mathematics is in free functions.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/any_tensor.h"
#include "kiln/buffer.h"
#include "kiln/detail/element.h"
#include "kiln/detail/elementwise.h"
#include "kiln/detail/literal.h"
#include "kiln/detail/rules.h"

namespace kiln {

/// A handle to an array of `Rank` axes (0 to 8, or `dynamic`) whose elements are of kind `K`.
///
/// Copies and views share storage, and a write through one shows in all. As with a pointer, `const` applies to the
/// handle and not to the elements. Every other operation returns an independent row-major tensor, computed from its
/// inputs as they were at the call. Negative axes and indices count from the end; a bad one throws `IndexError`.
template <int Rank, Kind K>
class Tensor {
  static_assert(Rank == dynamic || (Rank >= 0 && Rank <= max_rank), "kiln: a tensor has 0 to 8 axes, or dynamic rank");
  static_assert(K != detail::dynamic_kind, "kiln: an AnyTensor has no static rank; use as<Rank, Kind>()");

  using Size = detail::Size;

 public:
  /// A handle to nothing, like one that was moved from. Any use but assignment throws `ValueError`.
  Tensor() = default;

  /// From nested braces: `Tensor<2> x = {{1, 2}, {3, 4}}`. Throws `ShapeError` for ragged rows.
  Tensor(typename detail::Nested<(Rank > 0 ? Rank : 1), K>::List values, const TensorOptions& options = {})
    requires(Rank > 0)
      : any_(detail::from_literal(values, Rank, K, options)) {}

  /// Any rank converts to `dynamic`; `as` leads back.
  template <int Other>
    requires(Rank == dynamic && Other != dynamic)
  Tensor(const Tensor<Other, K>& other) : any_(detail::untyped(other)) {}

  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  ~Tensor() = default;

  /// Rebinds the handle, and so does not compile on a temporary. `assign` writes elements.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  template <class T>
  void operator=(const T&) && = delete;  // to write into a view, use .assign(tensor) or .fill(number)

  operator AnyTensor() const { return any_; }

  /// For `if (all(x > 0))`. Throws `ShapeError` unless there is exactly one element.
  explicit operator bool() const
    requires(K == Bool && (Rank == 0 || Rank == dynamic))
  {
    return item<bool>();
  }

  /// The same handle with another static rank. Throws `ShapeError` if that is not its rank.
  template <int NewRank, Kind NewKind = K>
  [[nodiscard]] Tensor<NewRank, NewKind> as() const {
    static_assert(NewKind == K, "kiln: as() cannot change the kind; convert with .to<Float>() or .to<Int>()");
    static_assert(Rank == dynamic || NewRank == dynamic || NewRank == Rank,
                  "kiln: as() cannot change the rank; use reshape, squeeze or unsqueeze");
    return any_.as<NewRank, NewKind>();
  }

  /// \name Properties
  /// @{

  /// False after default construction or a move.
  bool has_value() const { return any_.has_value(); }
  /// The reference is valid until this handle is rebound or destroyed; a temporary gives a copy.
  const Shape& shape() const& { return any_.shape(); }
  Shape shape() const&& { return shape(); }
  const Strides& strides() const& { return any_.strides(); }
  Strides strides() const&& { return strides(); }
  int rank() const { return any_.rank(); }
  /// The size of one axis.
  std::int64_t dim(Size axis) const { return any_.dim(axis); }
  /// The sizes as an array: `auto [rows, columns] = x.dims()`.
  auto dims() const {
    static_assert(Rank != dynamic, "kiln: dims() needs a static rank; use shape(), or as<Rank>() first");
    std::array<std::int64_t, static_cast<std::size_t>(Rank == dynamic ? 0 : Rank)> sizes{};
    const std::int64_t* next = any_.shape().data();
    for (std::int64_t& size : sizes) size = *next++;
    return sizes;
  }
  /// The number of elements.
  std::int64_t size() const { return any_.size(); }
  /// The bytes that the elements take when packed, with the parameters of a quantized tensor.
  std::int64_t byte_size() const { return any_.byte_size(); }
  DType dtype() const { return any_.dtype(); }
  static constexpr Kind kind() { return K; }
  Device device() const { return any_.device(); }
  /// Whether the elements lie in row-major order without gaps.
  bool is_contiguous() const { return any_.is_contiguous(); }

  /// @}
  /// \name Views
  /// Sizes in braces or a `std::array` give a static rank; a `Shape` or a vector gives `dynamic`.
  /// @{

  /// The same elements in another shape, of which one size may be -1: a view where the strides allow, else a copy.
  /// Throws `ShapeError` for a different element count.
  template <class Sizes = Shape>
  [[nodiscard]] auto reshape(const Sizes& sizes) const {
    constexpr int length = detail::rank_of<Sizes>();
    return detail::typed<length, K>(any_.reshape(sizes));
  }
  template <std::size_t N>
  [[nodiscard]] auto reshape(const Size (&sizes)[N]) const {
    return reshape<Size[N]>(sizes);
  }

  /// A `reshape` that throws `ShapeError` rather than copies.
  template <class Sizes = Shape>
  [[nodiscard]] auto view(const Sizes& sizes) const {
    constexpr int length = detail::rank_of<Sizes>();
    return detail::typed<length, K>(any_.view(sizes));
  }
  template <std::size_t N>
  [[nodiscard]] auto view(const Size (&sizes)[N]) const {
    return view<Size[N]>(sizes);
  }

  /// Repeats axes of size 1, and new leading axes, without copying. -1 keeps a size.
  template <class Sizes = Shape>
  [[nodiscard]] auto expand(const Sizes& sizes) const {
    constexpr int length = detail::rank_of<Sizes>();
    static_assert(length == dynamic || length >= Rank, "kiln: expand needs at least one size for each axis");
    return detail::typed<length, K>(any_.expand(sizes));
  }
  template <std::size_t N>
  [[nodiscard]] auto expand(const Size (&sizes)[N]) const {
    return expand<Size[N]>(sizes);
  }

  /// A `reshape` that merges the axes from `First` to `Last`: by default all, and with `flatten<1>()` all but the
  /// first.
  template <int First = 0, int Last = -1>
  [[nodiscard]] auto flatten() const {
    if constexpr (First == 0 && Last == -1) {
      return detail::typed<1, K>(any_.flatten());
    } else {
      constexpr int first = First < 0 ? First + Rank : First;
      constexpr int last = Last < 0 ? Last + Rank : Last;
      static_assert(Rank == dynamic || (0 <= first && first <= last && last < Rank),
                    "kiln: flatten<First, Last> needs two axes of the tensor, in order");
      constexpr int change = Rank == dynamic ? 0 : first - last;
      return with_rank_change<change>(any_.flatten(First, Last));
    }
  }
  /// The same for axes known only at run time.
  [[nodiscard]] Tensor<dynamic, K> flatten(Size first, Size last = -1) const {
    return detail::typed<dynamic, K>(any_.flatten(first, last));
  }

  /// Drops an axis of size 1. Throws `ShapeError` for any other size.
  [[nodiscard]] auto squeeze(Size axis) const { return with_rank_change<-1>(any_.squeeze(axis)); }
  /// Adds an axis of size 1, which is `axis` of the result.
  [[nodiscard]] auto unsqueeze(Size axis) const { return with_rank_change<1>(any_.unsqueeze(axis)); }

  /// Swaps the last two axes.
  [[nodiscard]] Tensor transpose() const {
    static_assert(Rank == dynamic || Rank >= 2, "kiln: transpose needs a tensor with at least two axes");
    return same(any_.transpose());
  }
  [[nodiscard]] Tensor swap_dims(Size first, Size second) const { return same(any_.swap_dims(first, second)); }
  /// Moves one axis and keeps the order of the others.
  [[nodiscard]] Tensor movedim(Size from, Size to) const { return same(any_.movedim(from, to)); }

  /// Axis `i` of the result is axis `order[i]` of this tensor.
  template <class Order = Axes>
  [[nodiscard]] Tensor permute(const Order& order) const {
    constexpr int length = detail::static_length<Order>;
    static_assert(Rank == dynamic || length == dynamic || length == Rank, "kiln: permute needs each axis exactly once");
    return same(any_.permute(order));
  }
  template <std::size_t N>
  [[nodiscard]] Tensor permute(const Size (&order)[N]) const {
    return permute<Size[N]>(order);
  }

  /// Reverses one axis, or several.
  [[nodiscard]] Tensor flip(const detail::Integer auto& axis) const { return same(any_.flip(axis)); }
  [[nodiscard]] Tensor flip(const Axes& axes) const { return same(any_.flip(axes)); }

  /// Selects along the leading axes, one argument each: a `Range` keeps its axis, an integer drops it.
  template <std::convertible_to<detail::Selector>... Selectors>
  [[nodiscard]] auto slice(const Selectors&... selectors) const {
    static_assert(Rank == dynamic || int{sizeof...(Selectors)} <= Rank, "kiln: slice has more arguments than axes");
    return with_rank_change<(0 - ... - int{detail::Integer<Selectors>})>(any_.slice(selectors...));
  }

  /// `length` entries of one axis from `start` on. Unlike `slice`, it throws rather than clips.
  [[nodiscard]] Tensor narrow(Size axis, Size start, Size length) const {
    return same(any_.narrow(axis, start, length));
  }

  /// Windows of `size` entries, `step` apart: `axis` counts the windows, and a new last axis runs through each.
  [[nodiscard]] auto unfold(Size axis, Size size, Size step) const {
    return with_rank_change<1>(any_.unfold(axis, size, step));
  }

  /// The entries whose index along axis `second` is that along `first` plus `offset`. Those two axes are dropped, and
  /// a new last one runs along the diagonal.
  [[nodiscard]] auto diagonal(Size offset = 0, Size first = 0, Size second = 1) const {
    static_assert(Rank == dynamic || Rank >= 2, "kiln: diagonal needs a tensor with at least two axes");
    return with_rank_change<-1>(any_.diagonal(offset, first, second));
  }

  /// @}
  /// \name Independent copies
  /// They cost nothing until one side is written to, where layout and dtype do not change.
  /// @{

  [[nodiscard]] Tensor clone() const { return same(any_.clone()); }
  /// The same as `clone`, whose result is always row-major.
  [[nodiscard]] Tensor contiguous() const { return clone(); }
  [[nodiscard]] Tensor to(Device device) const { return same(any_.to(device)); }
  /// Converts within the kind. Throws `TypeError` for a dtype of another kind.
  [[nodiscard]] Tensor to(DType dtype) const { return same(detail::convert(any_, K, dtype)); }
  /// Converts to another kind: `x.to<Float>()`, `x.to<Int>(DType::u8)`. Floats are truncated towards zero, and keep
  /// their precision as `Complex`.
  template <Kind NewKind>
  [[nodiscard]] Tensor<Rank, NewKind> to(std::optional<DType> dtype = {}) const {
    static_assert(K != Complex || NewKind == Complex,
                  "kiln: converting would drop the imaginary parts; take real(z) or abs(z)");
    return detail::typed<Rank, NewKind>(detail::convert(any_, NewKind, dtype));
  }

  /// @}
  /// \name Elements
  /// @{

  /// One element, as it is now. It converts to `double`, `std::int64_t`, `bool` or `std::complex<double>`, and
  /// `x(i, j) = v` writes it.
  auto operator()(std::convertible_to<std::int64_t> auto... indices) const& { return element(any_, indices...); }
  auto operator()(std::convertible_to<std::int64_t> auto... indices) && { return element(std::move(any_), indices...); }

  /// The only element, converted to `T`. Throws `ShapeError` if there are more, or none.
  template <class T>
  T item() const {
    return any_.item<T>();
  }

  /// All elements in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    return any_.to_vector<T>();
  }

  /// `buffer<T>()` is the live storage, and throws `ShapeError` unless the tensor is contiguous; it counts as a write.
  /// Pointers into a buffer are valid only while it, or a copy of it, lives.
  /// `buffer<const T>()` is a snapshot of any layout. Both throw `TypeError` unless `T` is of the tensor's dtype.
  template <class T>
  [[nodiscard]] Buffer<T> buffer() const {
    return any_.buffer<T>();
  }

  /// Computes the elements now instead of when they are first needed. That matters only to timing.
  Tensor eval() const { return same(any_.eval()); }  // NOLINT(modernize-use-nodiscard): called for its effect

  /// @}
  /// \name Writes
  /// They throw `TypeError` for a quantized tensor, `ValueError` for a view that overlaps itself or a number that an
  /// integer dtype cannot hold, and `GradientError` if either side is tracked outside a `NoGrad` scope.
  /// @{

  void fill(const detail::Number auto& value) const { detail::fill(any_, detail::scalar_for<K>(value)); }

  /// Copies `value`, broadcast to this shape and converted to this dtype.
  template <int Other, Kind OtherKind>
  void assign(const Tensor<Other, OtherKind>& value) const {
    [[maybe_unused]] constexpr Kind checked = detail::written_kind<Tensor, Tensor<Other, OtherKind>>();
    any_.assign(detail::untyped(value));
  }

  /// @}
  /// \name Tracking
  /// @{

  /// Whether `backward` can reach a leaf from this tensor.
  bool requires_grad() const { return any_.requires_grad(); }

  /// An independent copy that is a new leaf: operations on it are recorded, and `backward` gives its gradient.
  [[nodiscard]] Tensor require_grad() const {
    static_assert(K == Float || K == Complex,
                  "kiln: only Float and Complex tensors have gradients; convert with .to<Float>()");
    return same(any_.require_grad());
  }

  /// An independent copy that is not tracked.
  [[nodiscard]] Tensor detach() const { return same(any_.detach()); }

  /// @}

 private:
  friend struct detail::Access;

  Tensor(detail::Access /*key*/, AnyTensor&& any) : any_(std::move(any)) {}

  static Tensor same(AnyTensor&& any) { return detail::typed<Rank, K>(std::move(any)); }

  template <int Change>
  static auto with_rank_change(AnyTensor&& any) {
    return detail::typed<detail::changed_rank<Rank, Change>(), K>(std::move(any));
  }

  template <class T>
  static Size index(const T& value) {
    static_assert(!std::floating_point<T> && !std::same_as<T, detail::Element<Float>>, "kiln: an index is an integer");
    if constexpr (detail::Integer<T>) return value;
    return static_cast<std::int64_t>(value);
  }

  static auto element(AnyTensor x, const auto&... indices) {
    static_assert(Rank == dynamic || int{sizeof...(indices)} == Rank, "kiln: x(...) needs one index for each axis");
    return detail::Element<K>(std::move(x), {index(indices)...});
  }

  AnyTensor any_;
};

/// \name Compound assignment
/// `x += value` writes `x + value` into `x`, whose shape and dtype stay. These throw as `Tensor::assign` does.
/// @{

template <int Rank, Kind K>
const Tensor<Rank, K>& operator+=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::add>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator-=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::subtract>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator*=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::multiply>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator/=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::divide>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator%=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::remainder>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator&=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::bit_and>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator|=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::bit_or>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator^=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::bit_xor>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator<<=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::shift_left>(x, value);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator>>=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& value) {
  return detail::update<detail::Op::shift_right>(x, value);
}

/// @}

}  // namespace kiln
