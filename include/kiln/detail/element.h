// What `x(i, j)` returns.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "kiln/any_tensor.h"
#include "kiln/detail/complex_element_math.h"
#include "kiln/detail/element_math.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// The position in its storage of the element of `x` at `indices`, each of which is checked.
std::int64_t element_offset(const AnyTensor& x, std::initializer_list<Size> indices);
Scalar read_element(const AnyTensor& x, std::int64_t position);
void write_element(const AnyTensor& x, std::int64_t position, const Scalar& value);
void update_element(const AnyTensor& x, std::int64_t position, Op op, const Scalar& value);
/// Throws `GradientError` if the element of `x` at `indices`, as an operand, would lose its gradient.
void check_untracked_element(const AnyTensor& x, const Indices& indices);
std::ostream& write_integer(std::ostream& stream, const Scalar& value);

/// The value that an element had when it was asked for. Only as a temporary can it also be assigned to.
template <Kind K>
class Element : public element_math::Overloads {
 public:
  using Value = std::conditional_t<K == Float, double, std::conditional_t<K == Int, std::int64_t, bool>>;

  Element(AnyTensor x, std::initializer_list<Size> indices)
      : tensor_(std::move(x)),
        position_(element_offset(tensor_, indices)),
        indices_(indices),
        value_(read_element(tensor_, position_)) {}
  /// Makes `c ? x(i) : 0` ambiguous, which would otherwise truncate the element to `int`.
  template <std::integral T>
    requires(K == Float || (K == Int && sizeof(T) < sizeof(Value)))
  Element(T /*number*/) {
    static_assert(sizeof(T) == 0, "kiln: only a tensor makes an element; declare the variable as a number");
  }
  Element(const Element&) = default;
  ~Element() = default;

  operator Value() const { return value_.as<Value>(); }

  // NOLINTBEGIN(misc-unconventional-assign-operator): these write to the tensor, not to the snapshot
  void operator=(const Element& other) && { write_element(tensor_, position_, other.as_operand()); }
  void operator=(const Number auto& value) && { write_element(tensor_, position_, scalar_for<K>(value)); }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const Number auto& value) && { update(Op::add, value); }
  void operator-=(const Number auto& value) && { update(Op::subtract, value); }
  void operator*=(const Number auto& value) && { update(Op::multiply, value); }
  void operator/=(const Number auto& value) && { update(Op::divide, value); }

  // Integers compare by value, which conversion to `Value` would not do for the upper half of u64.
  template <Number T>
    requires(K == Int && NumberTraits<T>::kind == Int)
  std::strong_ordering operator<=>(const T& number) const {
    const Scalar other = NumberTraits<T>::scalar(number);
    if (value_.dtype() != other.dtype()) return value_.dtype() <=> other.dtype();
    return value_.as<std::int64_t>() <=> other.as<std::int64_t>();
  }
  template <Number T>
    requires(K == Int && NumberTraits<T>::kind == Int)
  bool operator==(const T& number) const {
    return std::is_eq(operator<=>(number));
  }

  friend std::ostream& operator<<(std::ostream& stream, const Element& element)
    requires(K == Int)
  {
    return write_integer(stream, element.value_);
  }

 private:
  friend struct NumberTraits<Element>;

  const Scalar& as_operand() const {
    if (K == Float) check_untracked_element(tensor_, indices_);
    return value_;
  }

  void update(Op op, const auto& value) const {
    static_assert(K != Bool, "kiln: arithmetic needs a Float or Int tensor; convert with .to<Int>()");
    update_element(tensor_, position_, op, scalar_for<K>(value));
  }

  AnyTensor tensor_;
  std::int64_t position_;
  Indices indices_;
  Scalar value_;
};

/// An element of a Complex tensor is a `std::complex<double>`, so that the standard's functions take it.
template <>
class Element<Complex> : public std::complex<double>, public complex_element_math::Overloads {
 public:
  using Value = std::complex<double>;

  Element(AnyTensor x, std::initializer_list<Size> indices)
      : tensor_(std::move(x)), position_(element_offset(tensor_, indices)), indices_(indices) {
    Value::operator=(read_element(tensor_, position_).as<Value>());
  }
  Element(const Element&) = default;
  ~Element() = default;

  // These hide the setters of the same names, which would change the snapshot and not the tensor.
  double real() const { return Value::real(); }
  double imag() const { return Value::imag(); }

  // NOLINTBEGIN(misc-unconventional-assign-operator): these write to the tensor, not to the snapshot
  void operator=(const Element& other) && { write_element(tensor_, position_, other.as_operand()); }
  void operator=(const Number auto& value) && { write_element(tensor_, position_, scalar_for<Complex>(value)); }
  // NOLINTEND(misc-unconventional-assign-operator)
  void operator+=(const Number auto& value) && { update(Op::add, value); }
  void operator-=(const Number auto& value) && { update(Op::subtract, value); }
  void operator*=(const Number auto& value) && { update(Op::multiply, value); }
  void operator/=(const Number auto& value) && { update(Op::divide, value); }

 private:
  friend struct NumberTraits<Element>;

  Scalar as_operand() const {
    check_untracked_element(tensor_, indices_);
    return static_cast<const Value&>(*this);
  }

  void update(Op op, const auto& value) const { update_element(tensor_, position_, op, scalar_for<Complex>(value)); }

  AnyTensor tensor_;
  std::int64_t position_;
  Indices indices_;
};

template <Kind K>
struct NumberTraits<Element<K>> {
  static constexpr Kind kind = K;
  static Scalar scalar(const Element<K>& element) { return element.as_operand(); }
};

}  // namespace kiln::detail
