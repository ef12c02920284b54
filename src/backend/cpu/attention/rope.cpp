// Rotary position embeddings: a table of sines and cosines with a row for each position, and then the rotations.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/cpu/attention/attention_tiles.h"
#include "backend/cpu/attention/rope_kernels.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

/// The element of `array` with this row-major index.
double number_at(const Array& array, std::int64_t index) {
  const std::byte* element = array.memory + position_of(array.layout, index) * element_size(array.dtype);
  if (array.dtype == DType::f32) return *reinterpret_cast<const float*>(element);
  if (array.dtype == DType::f64) return *reinterpret_cast<const double*>(element);
  return load_scalar(element, array.dtype).as<double>();
}

/// How many turns each pair makes from one position to the next.
Scratch<double> turns_of_pairs(const Rope& problem, const Array& frequencies) {
  Scratch<double> turns(problem.pairs);
  for (std::int64_t i = 0; i < problem.pairs; ++i) {
    const double frequency = frequencies.memory != nullptr
                                 ? number_at(frequencies, i)
                                 : std::pow(problem.base, static_cast<double>(-i) / static_cast<double>(problem.pairs));
    turns[i] = (problem.reversed ? -frequency : frequency) / (2 * std::numbers::pi);
  }
  return turns;
}

}  // namespace

bool CpuBackend::supports(const Rope& problem) const { return problem.dtype == DType::f32; }

void CpuBackend::rope(const Rope& problem, const Array& x, const Array& positions, const Array& frequencies,
                      float* out) {
  const RopeKernels kernels = rope_kernels(problem.interleaved);
  const HeadArray rows(x);
  const std::int64_t length = x.layout.shape[-2];
  const std::int64_t size = rows.columns;
  const std::int64_t pairs = problem.pairs;

  // A row of the table has the cosines of one position, and then its sines.
  Shape table_shape = positions.memory != nullptr ? positions.layout.shape : Shape{length};
  const std::int64_t position_count = count_of(table_shape);
  table_shape.push_back(2 * pairs);
  const Scratch<float> table(position_count * 2 * pairs);
  const Scratch<double> turns = turns_of_pairs(problem, frequencies);
  parallel_ranges(position_count, ceil_div(2048, pairs), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const double position = positions.memory != nullptr ? number_at(positions, i) : static_cast<double>(i);
      kernels.tabulate(position + static_cast<double>(problem.offset), turns.data(), pairs,
                       static_cast<float>(problem.scale), &table[2 * i * pairs], &table[(2 * i + 1) * pairs]);
    }
  });

  const HeadArray angles(
      {nullptr, broadcast(row_major(table_shape), matrices_of(rows.heads.shape, length, 2 * pairs))});
  parallel_ranges(rows.heads.count() * length, ceil_div(16384, size), [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t head = begin / length; head * length < end; ++head) {
      const float* matrix = reinterpret_cast<const float*>(x.memory) + position_of(rows.heads, head);
      const float* own_table = &table[position_of(angles.heads, head)];
      const std::int64_t first = head * length;
      for (std::int64_t row = std::max(begin, first) - first; row < std::min(length, end - first); ++row) {
        const float* from = matrix + row * rows.row_stride;
        const float* cosines = own_table + row * angles.row_stride;
        float* to = out + (first + row) * size;
        kernels.rotate(from, cosines, cosines + pairs, pairs, to);
        std::copy(from + 2 * pairs, from + size, to + 2 * pairs);
      }
    }
  });
}

}  // namespace kiln::detail::cpu
