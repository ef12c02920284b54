// Finding the range of bytes that an array spans.
#include "backend/gpu/extent.h"

#include "backend/rounding.h"
#include "core/quantization/scheme.h"

namespace kiln::detail::gpu {

Extent::Extent(const Array& array) : begin(array.memory), end(begin) {
  const Layout& layout = array.layout;
  if (layout.count() == 0) return;
  std::int64_t first = layout.offset;
  std::int64_t past = layout.offset + 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    (layout.strides[axis] < 0 ? first : past) += layout.strides[axis] * (layout.shape[axis] - 1);
  }
  has_gaps = layout.count() < past - first;
  if (array.dtype == DType::qfloat) {
    const SchemeFormat& format = array.quantization->format;
    const std::int64_t together = format.has_blocks() ? format.block_values : 8 / format.bits;
    begin += format.bytes_for(first / together * together);
    end += format.bytes_for(round_up(past, together));
  } else {
    begin += first * element_size(array.dtype);
    end += past * element_size(array.dtype);
  }
}

}  // namespace kiln::detail::gpu
