// The elements of a tensor in row-major order, a bounded piece at a time.
#pragma once

#include <cstdint>

#include "core/block.h"
#include "io/source.h"
#include "kiln/any_tensor.h"

namespace kiln::detail::io {

/// Takes a tensor of any layout that is not quantized. It may be tracked. Pending element-wise work is done piece by
/// piece, and stays pending.
class ElementStream {
 public:
  explicit ElementStream(const AnyTensor& x);

  /// At most `piece_bytes`, valid until the next call. Empty at the end.
  Bytes next();

 private:
  AnyTensor tensor_;
  /// The number of elements given so far.
  std::int64_t done_ = 0;
  Memory buffer_;
};

}  // namespace kiln::detail::io
