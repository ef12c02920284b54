/// \file
/// Rotary position embeddings.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

/// Which two elements of a row turn together.
enum class RopePairing : std::uint8_t {
  /// `i` and `i + size / 2`, as in GPT-NeoX and the Hugging Face form of Llama.
  halves,
  /// `2 i` and `2 i + 1`, as in RoFormer and GPT-J.
  interleaved,
};

struct RopeOptions {
  detail::NamedOnly named = {};
  /// It is added to every position. In decoding it is the number of earlier tokens.
  std::int64_t offset = 0;
  double base = 10000;
  RopePairing pairing = RopePairing::halves;
  /// The angle of each pair for each position, as [size / 2], in place of the powers of `base`. With `n` fewer than
  /// that, the first `2 n` elements of a row turn as if they were the whole row, and the others stay as they are.
  AnyTensor frequencies = {};
  /// It multiplies the elements that turn, as YaRN's attention factor does.
  double scale = 1;
};

namespace detail {

/// `positions` may be null.
AnyTensor rope(const AnyTensor& x, const AnyTensor* positions, const RopeOptions& options);

template <int Rank, Kind K>
auto& rope_input(const Tensor<Rank, K>& x) {
  float_operand("rope", x);
  KILN_REQUIRE_RANK("rope", x, 2, max_rank, "rope needs a tensor of shape [..., length, size]");
  return untyped(x);
}

}  // namespace detail

/// Turns pair `i` of each row of [..., length, size] by the angle `position * base^(-2 i / size)`, where the positions
/// count along `length`. The angles are computed in f64, so that large positions lose nothing. Throws `ShapeError` for
/// an odd size or for frequencies that do not fit, and `ValueError` for a base that is not positive and finite, or a
/// scale that is not finite.
template <int Rank, Kind K>
[[nodiscard]] auto rope(const Tensor<Rank, K>& x, const RopeOptions& options = {}) {
  return detail::typed<Rank, K>(detail::rope(detail::rope_input(x), nullptr, options));
}

/// The same at the given `Int` or `Float` positions: [length], or of the rank of [..., length] and broadcasting to it,
/// such as [batch, 1, length].
template <int Rank, Kind K, int PositionRank, Kind PositionKind>
[[nodiscard]] auto rope(const Tensor<Rank, K>& x, const Tensor<PositionRank, PositionKind>& positions,
                        const RopeOptions& options = {}) {
  KILN_REQUIRE_KIND("rope", positions, numbers, "rope needs Int or Float positions");
  return detail::typed<Rank, K, PositionKind>(
      detail::rope(detail::rope_input(x), &detail::untyped(positions), options));
}

}  // namespace kiln
