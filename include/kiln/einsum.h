/// \file
/// Sums of products over named axes: `"b i d, b j d -> b i j"`.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "kiln/detail/pattern_literal.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor einsum(const ParsedPattern& pattern, std::span<const AnyTensor> operands);
AnyTensor einsum(std::string_view text, std::span<const AnyTensor> operands);

/// Checks that the operands are numbers of kinds that mix, calls the untyped `einsum`, and gives its result their kind.
template <int Rank, class Pattern, class First, class... Others>
auto typed_einsum(const Pattern& pattern, const First& first, const Others&... others) {
  constexpr Kind kind = ((tensor_kind<First, Others>() == Complex) || ...) ? Complex : static_kind<First>;
  using Result = ResultTensor<Rank, kind, tensor_kind<First, Others>()...>;
  const AnyTensor list[] = {operand_in<kinds::arithmetic>("einsum", first), others...};
  return typed<Rank, static_kind<Result>>(einsum(pattern, list));
}

/// How the ranks of the operands, one for each side, fit a pattern.
struct EinsumFit {
  constexpr EinsumFit(const ParsedPattern& pattern, std::initializer_list<int> ranks) {
    const PatternSide* side = pattern.sides;
    for (const int rank : ranks) {
      if (rank != dynamic && !side->admits_rank(rank)) fits = false;
      if (side->ellipsis != PatternSide::absent && hidden != dynamic) {
        if (rank == dynamic || rank - side->least_rank() > hidden)
          hidden = rank == dynamic ? dynamic : rank - side->least_rank();
      }
      ++side;
    }
  }

  bool fits = true;
  /// The most axes that a `...` stands for.
  int hidden = 0;
};

template <const ParsedPattern& Pattern, int... Ranks>
constexpr int einsum_rank() {
  static_assert(
      Pattern.fault != PatternFault::only_in_result,
      "kiln: a name after the -> is in no operand; names are words separated by spaces, as in i j, j k -> i k");
  if constexpr (check_syntax<Pattern.fault, Pattern.column>()) {
    constexpr bool has_each_operand = Pattern.side_count - 1 == int{sizeof...(Ranks)};
    static_assert(has_each_operand, "kiln: einsum needs one operand for each comma-separated list before the ->");
    if constexpr (has_each_operand) {
      constexpr EinsumFit fit(Pattern, {Ranks...});
      static_assert(
          fit.fits,
          "kiln: an operand does not have one axis for each of its names; names are words separated by spaces, "
          "as in i j, j k -> i k");
      return pattern_result_rank<Pattern, fit.hidden>();
    }
  }
  return dynamic;
}

}  // namespace detail

/// Multiplies the operands along the axes that share a name, and sums over the names that are not after the arrow. A
/// name that is repeated within an operand takes its diagonal. Axes of size 1, and those that `...` stands for,
/// broadcast; other sizes that differ throw `ShapeError`. The result has the operands' promoted dtype.
/// Nothing is conjugated.
///
/// Pairs are multiplied by `matmul`, in the cheapest order.
template <detail::PatternLiteral Pattern, int... Ranks, Kind... Kinds>
[[nodiscard]] auto einsum(const Tensor<Ranks, Kinds>&... operands) {
  constexpr int rank = detail::einsum_rank<detail::parsed_literal<Pattern, detail::PatternUse::einsum>, Ranks...>();
  return detail::typed_einsum<rank>(detail::parsed_literal<Pattern, detail::PatternUse::einsum>, operands...);
}

/// The same for a pattern that is known only at run time. A mistake in it throws `PatternError`.
template <int Rank, Kind K, int... Ranks, Kind... Kinds>
[[nodiscard]] auto einsum(std::string_view pattern, const Tensor<Rank, K>& first,
                          const Tensor<Ranks, Kinds>&... others) {
  return detail::typed_einsum<dynamic>(pattern, first, others...);
}
template <int Rank, Kind K>
[[nodiscard]] auto einsum(std::string_view pattern, const std::vector<Tensor<Rank, K>>& operands) {
  for (const Tensor<Rank, K>& x : operands) detail::operand_in<detail::kinds::arithmetic>("einsum", x);
  return detail::typed<dynamic, K>(detail::einsum(pattern, detail::TensorList(operands.begin(), operands.end())));
}

}  // namespace kiln
