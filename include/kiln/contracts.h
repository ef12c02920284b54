/// \file
/// Assertions about tensors, which stay on in release builds.
///
/// One that fails throws `ContractError`, whose message ends with the caller's file and line. One that the types
/// alone show to be false does not compile. None records anything for `backward`.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/detail/pattern_literal.h"
#include "kiln/error.h"
#include "kiln/pattern.h"
#include "kiln/tensor.h"
#include "kiln/tolerance.h"

namespace kiln {

namespace detail {

void check_dims(const Shape& shape, const Shape& expected, const std::source_location& caller);
void check_named_dims(const Shape& shape, const NamedSize* expected, std::size_t count,
                      const std::source_location& caller);
void check_dtype(DType dtype, DType expected, const std::source_location& caller);
void check_finite(const AnyTensor& x, const std::source_location& caller);
void check_equal(const AnyTensor& x, const AnyTensor& expected, const std::source_location& caller);
void check_close(const AnyTensor& x, const AnyTensor& expected, const Tolerance& tolerance,
                 const std::source_location& caller);

}  // namespace detail

/// What `try_unpacks_shape` returns: the sizes, or the error that `unpacks_shape` would have thrown.
template <class Sizes>
class [[nodiscard]] UnpackResult {
 public:
  explicit UnpackResult(Sizes sizes) : sizes_(std::move(sizes)) {}
  explicit UnpackResult(const ContractError& error) : contract_error_(error) {}
  explicit UnpackResult(const PatternError& error) : pattern_error_(error) {}

  bool has_value() const { return !contract_error_ && !pattern_error_; }
  explicit operator bool() const { return has_value(); }

  /// The sizes. Throws the error if there is one, as does `*`.
  Sizes value() const {
    if (contract_error_) throw ContractError(*contract_error_);
    if (pattern_error_) throw PatternError(*pattern_error_);
    return sizes_;
  }
  Sizes operator*() const { return value(); }

  /// A `ContractError` or a `PatternError`. Throws `ValueError` if there is none.
  const Error& error() const {
    if (contract_error_) return *contract_error_;
    if (pattern_error_) return *pattern_error_;
    throw ValueError("UnpackResult::error: the shape matched, so there is no error");
  }

 private:
  Sizes sizes_ = {};
  std::optional<ContractError> contract_error_;
  std::optional<PatternError> pattern_error_;
};

/// What `assert_tensor` returns for a `Tensor` or `AnyTensor` of type `T`. It holds a handle of its own, and each
/// assertion returns a copy of the checker, so both may be kept. Leave `caller` out, unless passing on your own.
template <class T>
class TensorChecker {
  using Location = std::source_location;
  using KeyList = std::vector<std::string_view>;

 public:
  explicit TensorChecker(const T& x) : x_(x) {}

  /// The shape is exactly `sizes`.
  template <class Sizes = Shape>
  TensorChecker has_dims(const Sizes& sizes, const Location& caller = Location::current()) const {
    static_assert(detail::ranks_agree(detail::static_rank<T>, detail::static_length<Sizes>),
                  "kiln: has_dims needs one size for each axis");
    detail::check_dims(x_.shape(), sizes, caller);
    return *this;
  }
  template <std::size_t N>
  TensorChecker has_dims(const detail::Size (&sizes)[N], const Location& caller = Location::current()) const {
    return has_dims<detail::Size[N]>(sizes, caller);
  }

  /// As `has_dims`, with names for the message: `has_named_dims({{"rows", 2}, {"cols", 3}})`.
  template <class Sizes = Bindings>
  TensorChecker has_named_dims(const Sizes& sizes, const Location& caller = Location::current()) const {
    static_assert(detail::ranks_agree(detail::static_rank<T>, detail::static_length<Sizes>),
                  "kiln: has_named_dims needs one name and size for each axis");
    detail::check_named_dims(x_.shape(), sizes.data(), sizes.size(), caller);
    return *this;
  }
  template <std::size_t N>
  TensorChecker has_named_dims(const NamedSize (&sizes)[N], const Location& caller = Location::current()) const {
    return has_named_dims(std::to_array(sizes), caller);
  }

  TensorChecker has_dtype(DType dtype, const Location& caller = Location::current()) const {
    detail::check_dtype(x_.dtype(), dtype, caller);
    return *this;
  }

  /// No element is NaN or infinite.
  TensorChecker is_finite(const Location& caller = Location::current()) const {
    detail::check_finite(x_, caller);
    return *this;
  }

  /// Shape, kind and the exact value of every element are those of `expected`. The dtypes may differ, nothing
  /// broadcasts, and NaN equals nothing. A failure tells how many elements differ, and which differs most.
  template <detail::TensorHandle Expected = T>
  TensorChecker equals(const Expected& expected, const Location& caller = Location::current()) const {
    detail::check_equal(x_, comparable(expected), caller);
    return *this;
  }

  /// As `equals`, within a tolerance. Throws `ValueError` for a tolerance that is negative or NaN.
  template <detail::TensorHandle Expected = T>
  TensorChecker is_close(const Expected& expected, const Tolerance& tolerance = {},
                         const Location& caller = Location::current()) const {
    detail::check_close(x_, comparable(expected), tolerance, caller);
    return *this;
  }

  /// The shape matches `pattern`, which is text or a `ShapePattern`. Throws `PatternError` for bad syntax.
  TensorChecker has_pattern(const detail::PatternArgument& pattern, const Bindings& bindings = {},
                            const Location& caller = Location::current()) const {
    pattern.unpack(x_.shape(), bindings, nullptr, 0, nullptr, caller);
    return *this;
  }

  /// As `has_pattern`, and gives the size of each key: a `std::array` for keys in braces, a vector for a range of them.
  /// Throws `PatternError` for a key that the pattern lacks.
  template <class Keys = KeyList>
  auto unpacks_shape(const Keys& keys, const detail::PatternArgument& pattern, const Bindings& bindings = {},
                     const Location& caller = Location::current()) const {
    const KeyList names(std::begin(keys), std::end(keys));
    std::vector<std::int64_t> sizes(names.size());
    pattern.unpack(x_.shape(), bindings, names.data(), names.size(), sizes.data(), caller);
    return sizes;
  }
  template <std::size_t N>
  auto unpacks_shape(const std::string_view (&keys)[N], const detail::PatternArgument& pattern,
                     const Bindings& bindings = {}, const Location& caller = Location::current()) const {
    std::array<std::int64_t, N> sizes{};
    pattern.unpack(x_.shape(), bindings, keys, N, sizes.data(), caller);
    return sizes;
  }

  /// As `unpacks_shape`, with a `ContractError` or `PatternError` returned rather than thrown.
  template <class Keys = KeyList>
  auto try_unpacks_shape(const Keys& keys, const detail::PatternArgument& pattern, const Bindings& bindings = {},
                         const Location& caller = Location::current()) const {
    using Result = UnpackResult<decltype(unpacks_shape(keys, pattern))>;
    try {
      return Result(unpacks_shape(keys, pattern, bindings, caller));
    } catch (const ContractError& error) {
      return Result(error);
    } catch (const PatternError& error) {
      return Result(error);
    }
  }
  template <std::size_t N>
  auto try_unpacks_shape(const std::string_view (&keys)[N], const detail::PatternArgument& pattern,
                         const Bindings& bindings = {}, const Location& caller = Location::current()) const {
    return try_unpacks_shape<std::string_view[N]>(keys, pattern, bindings, caller);
  }

 private:
  template <class Expected>
  static AnyTensor comparable(const Expected& expected) {
    static_assert(detail::ranks_agree(detail::static_rank<T>, detail::static_rank<Expected>),
                  "kiln: equals and is_close need tensors of one rank; they do not broadcast");
    static_assert(detail::static_kind<T> == detail::static_kind<Expected> || detail::OneOf<AnyTensor, T, Expected>,
                  "kiln: equals and is_close need tensors of one kind; convert one with .to<Float>() or .to<Int>()");
    return expected;
  }

  AnyTensor x_;
};

/// Starts a chain of assertions: `assert_tensor(x).has_dims({2, 3}).is_finite()`.
template <detail::TensorHandle T>
[[nodiscard]] TensorChecker<T> assert_tensor(const T& x) {
  return TensorChecker<T>(x);
}

/// `unpacks_shape` with the keys and the pattern parsed by the compiler, so that bad syntax, an unknown key and a rank
/// that cannot match are compile errors: `auto [h, w] = unpack<"h w", "... (h p) (w p) 3">(images, {{"p", 4}})`.
template <detail::PatternLiteral Keys, detail::PatternLiteral Pattern, detail::TensorHandle T>
auto unpack(const T& x, const Bindings& bindings = {},
            const std::source_location& caller = std::source_location::current()) {
  std::array<std::int64_t, detail::checked_key_count<Keys, Pattern, detail::static_rank<T>>()> sizes{};
  const detail::ParsedPattern& pattern = detail::parsed_literal<Pattern>;
  const detail::PatternSolution solution = detail::solve(pattern, x.shape(), bindings, caller);
  const detail::PatternWord* key = detail::parsed_literal<Keys>.words;
  for (std::int64_t& size : sizes) size = solution.sizes[pattern.find(key++->text)];
  return sizes;
}

}  // namespace kiln
