// The element-wise kernel, which runs a program in one launch where each thread takes four adjacent elements.
#include "backend/gpu/gpu_backend.h"
#include "backend/gpu/program_launch.h"

namespace kiln::detail::gpu {

void GpuBackend::run(const BoundProgram& program, const Array& out) {
  constexpr int width = 4;
  const std::int64_t count = count_of(program.shape);
  Launch launch = bind_program(*this, program, {.width = width, .is_aligned = true}, &out);
  launch.integer("count", count).run(ceil_div(count, width), R"(
    const i64 at = THREAD_ID * WIDTH;
    if (at >= count) return;
    const int valid = (int)MIN(count - at, (i64)WIDTH);
    EVALUATE
  )");
  index_checks_.propagate(program, Extent(out));
}

void GpuBackend::decode(const Array& x, DType dtype, std::byte* out) {
  BoundProgram program(x.layout.shape);
  program.load(x, dtype);
  run(program, {out, row_major(x.layout.shape), dtype});
}

void GpuBackend::run_epilogue(const BoundProgram* epilogue, std::byte* out) {
  if (epilogue != nullptr) run(*epilogue, {out, row_major(epilogue->shape), epilogue->dtype()});
}

}  // namespace kiln::detail::gpu
