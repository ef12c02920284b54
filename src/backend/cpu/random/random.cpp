// Fills tensors with random numbers. The generator, Philox, is counter-based: any part of its stream can be computed on
// its own. The threads therefore just divide the stream, and the result does not depend on their number. The generator
// is in philox-inl.h, and the distributions are in random_kernels.cpp.
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/random/random_kernels.h"

namespace kiln::detail::cpu {

void CpuBackend::random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                        std::byte* out) {
  constexpr std::int64_t grain = 4096;
  const std::int64_t size = element_size(dtype);
  parallel_ranges(count, grain, [&](std::int64_t begin, std::int64_t end) {
    const auto skipped = static_cast<std::uint64_t>(begin * size / random_block_bytes);
    fill_random(distribution, {state.seed, state.offset + skipped}, dtype, end - begin, out + begin * size);
  });
}

}  // namespace kiln::detail::cpu
