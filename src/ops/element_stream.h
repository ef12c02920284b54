// The elements of a tensor in row-major order, a bounded piece at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/storage/block.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Takes a tensor of any layout. It may be tracked. Pending element-wise work is done piece by piece, and stays
/// pending.
class ElementStream {
 public:
  /// A piece is whole rows, or else starts a multiple of this many bytes after the start of its row or of the tensor.
  static constexpr std::int64_t piece_bytes = std::int64_t{4} << 20;

  /// The elements are converted to `dtype`, which is not qfloat.
  ElementStream(const AnyTensor& x, DType dtype) : tensor_(x), dtype_(dtype) {}
  explicit ElementStream(const AnyTensor& x) : ElementStream(x, x.dtype()) {}

  /// At most `piece_bytes`, valid until the next call. Empty at the end.
  std::span<const std::byte> next();

 private:
  AnyTensor tensor_;
  DType dtype_;
  /// The number of elements given so far.
  std::int64_t done_ = 0;
  Memory buffer_;
  /// What the latest piece was read from.
  Ref<Block> block_;
};

}  // namespace kiln::detail
