// Copies between a `StridedView` and contiguous memory.
#include "backend/cpu/strided/strided_view.h"

#include <algorithm>

#include "backend/cpu/strided/copy_kernels.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/runs.h"

namespace kiln::detail::cpu {

void StridedView::read(std::int64_t begin, std::int64_t count, std::byte* to) const {
  read_kernel(size_)(memory_, layout_, begin, count, to);
}

void StridedView::write(std::int64_t begin, std::int64_t count, const std::byte* from) const {
  visit_size(size_, [&]<class T>(std::type_identity<T>) {
    auto* elements = reinterpret_cast<T*>(memory_);
    const auto* next = reinterpret_cast<const T*>(from);
    const std::int64_t stride = run_stride();
    for_each_run(layout_, begin, count, [=](std::int64_t position, std::int64_t length) mutable {
      if (stride == 1 && length >= short_run) {
        std::copy_n(next, length, elements + position);
      } else {
        for (std::int64_t i = 0; i < length; ++i) elements[position + i * stride] = next[i];
      }
      next += length;
    });
  });
}

}  // namespace kiln::detail::cpu
