/// \file
/// Shapes, strides, and the arithmetic of row-major layouts.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <type_traits>

namespace kiln {

/// The most axes that a tensor can have.
inline constexpr int max_rank = 8;

/// The `Rank` of a tensor whose number of axes is known only at run time.
inline constexpr int dynamic = -1;

namespace detail {

[[noreturn]] void throw_too_many_axes();
[[noreturn]] void throw_size_overflow(std::uint64_t value);
[[noreturn]] void throw_no_such_entry(std::int64_t index, int count);

// Argument-dependent lookup searches the namespace of a base class, so this one holds no function: otherwise a call
// with a `Shape` would find the untyped operations of `detail` beside the public ones.
namespace lists {

/// An integer of any type but bool, or an element of an `Int` tensor.
template <class T>
concept Integer = (std::integral<T> && !std::same_as<T, bool>) || std::same_as<typename T::Value, std::int64_t>;

/// A size, axis or index written as any integer type, so that `{2, v.size()}` is one list and does not narrow.
class Size {
 public:
  template <Integer T>
  constexpr Size(const T& value) : value_(static_cast<std::int64_t>(value)) {
    if (std::is_unsigned_v<T> && value_ < 0) throw_size_overflow(static_cast<std::uint64_t>(value_));
  }

  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_;
};

template <class List>
class PerAxis;

/// A standard container of integers.
template <class Range>
concept IntegerRange = !std::derived_from<Range, PerAxis<Range>> && requires(const Range& range) {
  requires Integer<std::remove_cvref_t<decltype(*range.begin())>>;
  range.end();
};

/// Up to `max_rank` integers, held inline: the common part of `Shape`, `Strides`, `Axes` and `Indices`.
template <class List>
class PerAxis {
 public:
  using value_type = std::int64_t;
  using iterator = std::int64_t*;
  using const_iterator = const std::int64_t*;

  // NOLINTBEGIN(bugprone-crtp-constructor-accessibility): the lists inherit these, with their access
  constexpr PerAxis() = default;

  constexpr PerAxis(std::initializer_list<Size> values) {
    for (const Size value : values) push_back(value);
  }

  template <std::size_t N>
  constexpr PerAxis(const Size (&values)[N]) {
    for (const Size value : values) push_back(value);
  }

  /// From a `std::vector`, `std::array` or `std::span` of any integer type.
  template <IntegerRange Range>
  constexpr PerAxis(const Range& values) {
    for (const auto value : values) push_back(Size(value));
  }

  template <class Other>
  constexpr explicit PerAxis(const PerAxis<Other>& other) : rank_(other.rank_) {
    for (int i = 0; i < max_rank; ++i) values_[i] = other.values_[i];
  }
  // NOLINTEND(bugprone-crtp-constructor-accessibility)

  /// The number of axes.
  constexpr std::size_t size() const { return static_cast<std::size_t>(rank_); }
  constexpr int rank() const { return rank_; }
  constexpr bool empty() const { return rank_ == 0; }

  /// A negative axis counts from the end. Throws `IndexError` for one out of range.
  constexpr std::int64_t& operator[](std::integral auto axis) & { return values_[checked(Size(axis))]; }
  constexpr std::int64_t operator[](std::integral auto axis) const& { return values_[checked(Size(axis))]; }
  constexpr std::int64_t& back() & { return (*this)[-1]; }
  constexpr std::int64_t back() const& { return (*this)[-1]; }

  constexpr const std::int64_t* data() const { return values_; }
  constexpr iterator begin() { return values_; }
  constexpr iterator end() { return values_ + rank_; }
  constexpr const_iterator begin() const { return values_; }
  constexpr const_iterator end() const { return values_ + rank_; }

  /// Throws `ShapeError` past `max_rank`.
  constexpr void push_back(std::int64_t value) {
    if (rank_ == max_rank) throw_too_many_axes();
    values_[rank_++] = value;
  }

  friend constexpr bool operator==(const List& a, const List& b) {
    if (a.rank() != b.rank()) return false;
    for (int axis = 0; axis < a.rank(); ++axis) {
      if (a.data()[axis] != b.data()[axis]) return false;
    }
    return true;
  }

 private:
  template <class Other>
  friend class PerAxis;

  constexpr std::int64_t checked(std::int64_t axis) const {
    const std::int64_t index = axis < 0 ? axis + rank_ : axis;
    if (index < 0 || index >= rank_) throw_no_such_entry(axis, rank_);
    return index;
  }

  std::int64_t values_[max_rank] = {};
  int rank_ = 0;
};

}  // namespace lists

using lists::Integer;
using lists::IntegerRange;
using lists::PerAxis;
using lists::Size;

}  // namespace detail

/// The size of each axis: `Shape{2, 3}`.
class Shape : public detail::PerAxis<Shape> {
 public:
  using PerAxis::PerAxis;
};

/// The distance, in elements, between neighbours along each axis. It may be zero or negative.
class Strides : public detail::PerAxis<Strides> {
 public:
  using PerAxis::PerAxis;
};

/// A list of axes. Negative ones count from the end.
class Axes : public detail::PerAxis<Axes> {
 public:
  using PerAxis::PerAxis;
};

/// The position of one element along each axis.
class Indices : public detail::PerAxis<Indices> {
 public:
  using PerAxis::PerAxis;
};

/// The product of the sizes; 1 for no sizes. Throws `ShapeError` for a negative size or an overflow.
std::int64_t element_count(const Shape& shape);

/// Row-major strides: {60, 20, 5, 1} for {2, 3, 4, 5}. Throws `ShapeError` for a negative size or an overflow.
Strides strides_for(const Shape& shape);

/// The sum of each index times its stride. Throws `ShapeError` if the lists differ in length or the sum overflows.
std::int64_t flat_index(const Strides& strides, const Indices& indices);

namespace detail {

std::string list_to_string(const std::int64_t* values, int count);
std::ostream& write_text(std::ostream& stream, const std::string& text);

}  // namespace detail

/// "[2, 3]".
template <class List>
std::string to_string(const detail::PerAxis<List>& values) {
  return detail::list_to_string(values.data(), values.rank());
}

template <class List>
std::ostream& operator<<(std::ostream& stream, const detail::PerAxis<List>& values) {
  return detail::write_text(stream, to_string(values));
}

}  // namespace kiln
