// The check of shapes that `cat` and `cat_quantized` share.
#pragma once

#include <cstdint>

#include "kiln/tensor.h"

namespace kiln::detail {

/// Returns `axis`, counted from the front. Throws unless there are parts, and their sizes agree on all other axes.
int checked_cat_axis(const char* operation, const TensorList& parts, std::int64_t axis);

}  // namespace kiln::detail
