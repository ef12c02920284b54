/// \file
/// Formatters for `fmt::format` ({fmt} 9 or later, which the program links itself) and for `std::format`, each where
/// it is available. `<kiln/kiln.h>` does not include this header.
///
/// A tensor takes a precision and nothing else: `{}`, `{:.3}` or `{:.3f}`. An element `x(i, j)` takes the format of a
/// number, which applies to each part of a complex one. Shapes, dtypes and the rest take that of a string.
#pragma once

#include <string_view>
#include <type_traits>
#include <version>

#include "kiln/pattern.h"
#include "kiln/print.h"
#include "kiln/scheme.h"
#include "kiln/tensor.h"

#if __has_include(<fmt/format.h>)
#include <fmt/format.h>
#endif
#ifdef __cpp_lib_format
#include <format>
#endif

namespace kiln::detail {

template <class FormatError>
class TensorFormatter {
 public:
  constexpr auto parse(auto& context) {
    auto next = context.begin();
    const auto peek = [&] { return next == context.end() ? '}' : *next; };
    const auto at_digit = [&] { return peek() >= '0' && peek() <= '9'; };
    if (peek() == '.') {
      ++next;
      if (!at_digit()) throw FormatError("kiln: a tensor's precision is written in digits, as in {:.3}");
      for (precision_ = 0; at_digit(); ++next) {
        if (precision_ > 9999) throw FormatError("kiln: the precision is too large");
        precision_ = precision_ * 10 + (*next - '0');
      }
      if (peek() == 'f') ++next;
    }
    if (peek() != '}') throw FormatError("kiln: a tensor's format is {} or a precision such as {:.3}");
    return next;
  }

  auto format(const AnyTensor& x, auto& context) const {
    PrintOptions options;
    if (precision_ != unspecified) options.precision = precision_;
    auto out = context.out();
    for (const char c : kiln::to_string(x, options)) *out++ = c;
    return out;
  }

 private:
  static constexpr int unspecified = -1;

  int precision_ = unspecified;
};

__extension__ using FormattedInteger = __int128;

/// Holds any element of its kind, of u64 too, or one part of a complex element.
template <Kind K>
using Formatted = std::conditional_t<K == Int, FormattedInteger, std::conditional_t<K == Bool, bool, double>>;

/// Formats the number in an element as `Base` does.
template <class Base>
struct ElementFormatter : Base {
  template <Kind K>
  auto format(const Element<K>& element, auto& context) const {
    if constexpr (K == Int) {
      return Base::format(NumberTraits<Element<K>>::scalar(element).template as<Formatted<K>>(), context);
    } else if constexpr (K == Complex) {
      // As a stream prints a `std::complex`.
      const auto put = [&](auto out, char c) {
        *out++ = c;
        context.advance_to(out);
      };
      put(context.out(), '(');
      put(Base::format(element.real(), context), ',');
      put(Base::format(element.imag(), context), ')');
      return context.out();
    } else {
      return Base::format(static_cast<Formatted<K>>(element), context);
    }
  }
};

/// Formats a value's `to_string` as `Base` formats a string.
template <class Base>
struct TextFormatter : Base {
  auto format(const auto& value, auto& context) const { return Base::format(kiln::to_string(value), context); }
};

}  // namespace kiln::detail

// The lists of sizes are specialized one by one, so that they win over either library's formatter for ranges.
#define KILN_DEFINE_FORMATTERS(library)                                                    \
  template <kiln::detail::TensorHandle T>                                                  \
  struct library::formatter<T> : kiln::detail::TensorFormatter<library::format_error> {};  \
  template <kiln::Kind K>                                                                  \
  struct library::formatter<kiln::detail::Element<K>>                                      \
      : kiln::detail::ElementFormatter<library::formatter<kiln::detail::Formatted<K>>> {}; \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Shape)                                         \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Strides)                                       \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Axes)                                          \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Indices)                                       \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Kind)                                          \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::DType)                                         \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Device)                                        \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::Scheme)                                        \
  KILN_DEFINE_TEXT_FORMATTER(library, kiln::ShapePattern)

#define KILN_DEFINE_TEXT_FORMATTER(library, Type) \
  template <>                                     \
  struct library::formatter<Type> : kiln::detail::TextFormatter<library::formatter<std::string_view>> {};

#ifdef FMT_VERSION
KILN_DEFINE_FORMATTERS(fmt)
#endif
#ifdef __cpp_lib_format
KILN_DEFINE_FORMATTERS(std)
#endif

#undef KILN_DEFINE_TEXT_FORMATTER
#undef KILN_DEFINE_FORMATTERS
