// Plain loops, compiled for this processor without fast math, and writing into memory that is already there.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

// Only the old values of the row above and of the present row have to be kept, so the grid is passed over once.
void stencil_in_place(float* grid, std::int64_t height, std::int64_t width, float* above, float* present) {
  std::copy_n(grid, width, above);
  for (std::int64_t i = 1; i + 1 < height; ++i) {
    float* row = grid + i * width;
    const float* below = row + width;
    std::copy_n(row, width, present);
    for (std::int64_t j = 1; j + 1 < width; ++j) {
      row[j] = 0.2F * (present[j] + above[j] + below[j] + present[j - 1] + present[j + 1]);
    }
    std::swap(above, present);
  }
}

void n_body(const float* positions, const float* masses, std::int64_t count, float* __restrict forces) {
  for (std::int64_t i = 0; i < count; ++i) {
    float x = 0;
    float y = 0;
    float z = 0;
    for (std::int64_t j = 0; j < count; ++j) {
      const float dx = positions[3 * j] - positions[3 * i];
      const float dy = positions[3 * j + 1] - positions[3 * i + 1];
      const float dz = positions[3 * j + 2] - positions[3 * i + 2];
      const float square = dx * dx + dy * dy + dz * dz + 0.01F;
      const float pull = masses[j] / (square * std::sqrt(square));
      x += dx * pull;
      y += dy * pull;
      z += dz * pull;
    }
    forces[3 * i] = x;
    forces[3 * i + 1] = y;
    forces[3 * i + 2] = z;
  }
}

void channel_sum(const std::uint8_t* image, const float* weights, std::int64_t pixels, float* __restrict out) {
  const float red = weights[0];
  const float green = weights[1];
  const float blue = weights[2];
  for (std::int64_t i = 0; i < pixels; ++i) {
    out[i] = red * image[3 * i] + green * image[3 * i + 1] + blue * image[3 * i + 2];
  }
}

// `run` writes `size` values to `out`.
Task loop_task(const Floats& out, std::int64_t size, const std::function<void()>& run) {
  return {.run = run, .result = [=] {
            run();
            return std::vector<float>(out.get(), out.get() + size);
          }};
}

Task loop_stencil_in_place(const Job& job) {
  const Sizes& shape = job.operands[0].shape;
  const Floats grid = values_of(job, 0);
  return loop_task(grid, size_of(shape), [grid, shape, rows = allocate_floats(2 * shape[1])] {
    stencil_in_place(grid.get(), shape[0], shape[1], rows.get(), rows.get() + shape[1]);
  });
}

Task loop_n_body(const Job& job) {
  const std::int64_t count = job.operands[0].shape[0];
  const Floats forces = allocate_floats(3 * count);
  return loop_task(forces, 3 * count, [=, positions = values_of(job, 0), masses = values_of(job, 1)] {
    n_body(positions.get(), masses.get(), count, forces.get());
  });
}

Task loop_channel_sum(const Job& job) {
  const std::int64_t pixels = size_of(job.operands[0].shape) / 3;
  const Floats values = values_of(job, 0);
  const std::vector<std::uint8_t> image(values.get(), values.get() + 3 * pixels);
  const Floats out = allocate_floats(pixels);
  return loop_task(out, pixels,
                   [=, weights = values_of(job, 1)] { channel_sum(image.data(), weights.get(), pixels, out.get()); });
}

}  // namespace

Library make_library() {
  return {.version = "(-O3 -march=native)",
          .set_thread_count = {},
          .operations = {
              {"stencil_in_place", loop_stencil_in_place}, {"n_body", loop_n_body}, {"channel_sum", loop_channel_sum}}};
}

}  // namespace bench
