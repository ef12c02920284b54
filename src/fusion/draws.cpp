// Random values that are drawn only when they are needed.
#include <utility>

#include "backend/backend.h"
#include "fusion/expression.h"
#include "fusion/fusion.h"
#include "fusion/limits.h"
#include "fusion/observer.h"
#include "fusion/tiny.h"

namespace kiln::detail::fusion {
namespace {

class Draw final : public Work {
 public:
  Draw(Distribution distribution, const Generator::State& start, std::int64_t count, DType dtype, Device device)
      : Work(false), distribution_(distribution), start_(start), count_(count), dtype_(dtype), device_(device) {}

  Memory run() const override {
    Memory memory = backend_for(device_).allocate(count_ * element_size(dtype_));
    launch_on(device_).random(distribution_, start_, dtype_, count_, memory.data());
    return memory;
  }

 private:
  Distribution distribution_;
  Generator::State start_;
  std::int64_t count_;
  DType dtype_;
  Device device_;
};

}  // namespace

AnyTensor drawn(Distribution distribution, const Generator::State& start, const Shape& shape, DType dtype,
                Device device) {
  const std::int64_t count = count_of(shape);
  const std::int64_t bytes = bytes_for(shape, dtype);
  if (count == 0) return allocated(shape, dtype, device);
  Ref<const Work> draw = make_ref<Draw>(distribution, start, count, dtype, device);
  if (is_tiny(count, device)) return row_major_over(make_ref<Block>(draw->run(), device), shape, dtype);
  return row_major_over(make_ref<Block>(std::move(draw), bytes, device), shape, dtype);
}

bool takes_no_memory(const AnyTensor& x) {
  const View& view = view_of(x);
  if (!view.is_whole() || view.block().ready() || is_complex(view.dtype)) return false;
  const Argument whole = Argument::of(view, view.storage->block(), view.layout);
  const ExpressionGraph graph({&whole, 1});
  std::int64_t drawn_bytes = 0;
  std::int64_t held_bytes = 0;
  for (const ExpressionGraph::Entry& entry : graph.entries()) {
    if (!entry.expression) (entry.block->pending_work() ? drawn_bytes : held_bytes) += entry.block->bytes();
  }
  const std::int64_t bytes = view.block().bytes();
  return drawn_bytes <= retention_factor * bytes && held_bytes <= bytes / negligible_divisor;
}

}  // namespace kiln::detail::fusion
