/// \file
/// Adding entries at the ends of axes.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kiln/tensor.h"

namespace kiln {

/// How many entries `pad` adds at each end of one axis. A negative number removes entries. All three must be given.
struct AxisPadding {
  detail::Size axis;
  detail::Size before;
  detail::Size after;
};

/// What `pad` puts beside `a b c`.
enum class PadMode : std::uint8_t {
  /// `0 0 a b c 0 0`, or another value.
  constant,
  /// `c b a b c b a`.
  reflect,
  /// `a a a b c c c`, which PyTorch calls "replicate".
  edge,
};

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// The number that `PadMode::constant` pads with. The default is zero.
  detail::Scalar value = false;
};

namespace detail {

AnyTensor pad(const AnyTensor& x, const PoolVector<AxisPadding>& amounts, const PadOptions& options = {});

}  // namespace detail

/// `x` with entries added to, or removed from, the ends of some axes:
/// `pad(x, {{.axis = -1, .before = 1, .after = 2}}, {.mode = PadMode::edge})`. Throws `ShapeError` if an axis has too
/// few entries to remove, reflect or extend, and `ValueError` for a value that the dtype or the mode does not take.
template <int Rank, Kind K, class Amounts = std::initializer_list<AxisPadding>>
[[nodiscard]] Tensor<Rank, K> pad(const Tensor<Rank, K>& x, const Amounts& amounts, const PadOptions& options = {}) {
  return detail::typed<Rank, K>(
      detail::pad(x, detail::PoolVector<AxisPadding>(amounts.begin(), amounts.end()), options));
}

}  // namespace kiln
