/// \file
/// Moving, reducing and repeating axes by name: `"b (h p) (w q) c -> b (h w) (p q c)"`.
///
/// The side before the arrow is a shape pattern (see pattern.h), and `bindings` give the sizes that it leaves open.
/// With the pattern as a template argument, the result's rank is deduced and a mistake in it does not compile. As text
/// it gives dynamic rank, and a mistake throws `PatternError`. A shape that does not match throws `ShapeError`.
#pragma once

#include <concepts>
#include <string_view>

#include "kiln/detail/pattern_literal.h"
#include "kiln/pattern.h"
#include "kiln/reduction.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

/// Does what `pattern` is for. Only `reduce` has a use for `reduction`.
AnyTensor apply_pattern(const ParsedPattern& pattern, const AnyTensor& x, const Bindings& bindings,
                        Reduction reduction = {});
AnyTensor apply_pattern(PatternUse use, std::string_view text, const AnyTensor& x, const Bindings& bindings,
                        Reduction reduction = {});

template <class T>
concept PatternText = std::convertible_to<const T&, std::string_view>;

template <const ParsedPattern& Pattern, int Rank>
constexpr int rearranged_rank() {
  constexpr PatternSide input = Pattern.input();
  if constexpr (!check_syntax<Pattern.fault, Pattern.column>()) {
    return dynamic;
  } else if constexpr (Rank == dynamic) {
    return pattern_result_rank<Pattern, dynamic>();
  } else {
    static_assert(input.least_rank() <= Rank,
                  "kiln: the pattern has more terms before the -> than the tensor has axes");
    static_assert(Rank <= input.least_rank() || input.admits_rank(Rank),
                  "kiln: the pattern has fewer terms before the -> than the tensor has axes; name each, or use ...");
    return pattern_result_rank<Pattern, input.admits_rank(Rank) ? Rank - input.least_rank() : dynamic>();
  }
}

template <PatternUse Use, PatternLiteral Pattern, int Rank, Kind K>
auto apply_literal(const Tensor<Rank, K>& x, const Bindings& bindings, Reduction reduction = {}) {
  constexpr int rank = rearranged_rank<parsed_literal<Pattern, Use>, Rank>();
  return typed<rank, K>(apply_pattern(parsed_literal<Pattern, Use>, x, bindings, reduction));
}

}  // namespace detail

/// Splits, reorders and merges axes: a view where the strides allow, else a copy. Both sides have the same names, and
/// `1` or `()` adds or drops an axis of size 1.
template <detail::PatternLiteral Pattern, int Rank, Kind K>
[[nodiscard]] auto rearrange(const Tensor<Rank, K>& x, const Bindings& bindings = {}) {
  return detail::apply_literal<detail::PatternUse::rearrange, Pattern>(x, bindings);
}
template <int Rank, Kind K, detail::PatternText Text>
[[nodiscard]] Tensor<dynamic, K> rearrange(const Tensor<Rank, K>& x, const Text& pattern,
                                           const Bindings& bindings = {}) {
  return detail::typed<dynamic, K>(detail::apply_pattern(detail::PatternUse::rearrange, pattern, x, bindings));
}

/// As `rearrange`, but the axes that are only before the arrow are reduced, and the result is never a view:
/// `reduce<"b (h 2) (w 2) -> b h w">(x, Reduction::max)`. Throws `TypeError` for the mean of an `Int` tensor, and the
/// extremes of a `Complex` one.
template <detail::PatternLiteral Pattern, int Rank, Kind K>
[[nodiscard]] auto reduce(const Tensor<Rank, K>& x, Reduction reduction, const Bindings& bindings = {}) {
  detail::operand_in<detail::kinds::arithmetic>("reduce", x);
  return detail::apply_literal<detail::PatternUse::reduce, Pattern>(x, bindings, reduction);
}
template <int Rank, Kind K, detail::PatternText Text>
[[nodiscard]] auto reduce(const Tensor<Rank, K>& x, const Text& pattern, Reduction reduction,
                          const Bindings& bindings = {}) {
  return detail::typed<dynamic, K>(detail::apply_pattern(detail::PatternUse::reduce, pattern,
                                                         detail::operand_in<detail::kinds::arithmetic>("reduce", x),
                                                         bindings, reduction));
}

/// As `rearrange`, but the values repeat along the axes that are only after the arrow, and the result is never a view:
/// `repeat<"h w -> (h 2) w c">(x, {{"c", 3}})`.
template <detail::PatternLiteral Pattern, int Rank, Kind K>
[[nodiscard]] auto repeat(const Tensor<Rank, K>& x, const Bindings& bindings = {}) {
  return detail::apply_literal<detail::PatternUse::repeat, Pattern>(x, bindings);
}
template <int Rank, Kind K, detail::PatternText Text>
[[nodiscard]] Tensor<dynamic, K> repeat(const Tensor<Rank, K>& x, const Text& pattern, const Bindings& bindings = {}) {
  return detail::typed<dynamic, K>(detail::apply_pattern(detail::PatternUse::repeat, pattern, x, bindings));
}

}  // namespace kiln
