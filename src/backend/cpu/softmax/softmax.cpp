// The CPU's softmaxes. This file chooses a method and divides the work among threads, and softmax_kernels.cpp has the
// vector loops. Vectors run along the softmax's axis if that is the last one and long. Otherwise each lane computes a
// softmax of its own, down a column. If too few columns are adjacent in memory, they are first gathered into a block.
#include "backend/cpu/softmax/softmax_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/pieces.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

enum class SoftmaxMethod : std::uint8_t { rows, columns, gathered, reference };

SoftmaxMethod softmax_method(const ReductionDims& dims) {
  if (dims.inner == 1 && dims.length >= 48) return SoftmaxMethod::rows;
  // Only the reference's reductions divide a long column among threads.
  if (dims.inner >= 16) return dims.length <= 16384 ? SoftmaxMethod::columns : SoftmaxMethod::reference;
  return dims.length <= 256 ? SoftmaxMethod::gathered : SoftmaxMethod::reference;
}

/// Cuts a row into pieces that stay in L1, and calls `task(piece, offset, count)` for each.
template <class Task>
void for_each_piece_of_row(std::int64_t row, std::int64_t length, const Task& task) {
  parallel_pieces(ceil_div(length, max_piece), length, [&](std::int64_t piece) {
    task(piece, row * length + piece * max_piece, std::min(max_piece, length - piece * max_piece));
  });
}

/// The factor that rescales exponentials taken against `bound` to exponentials against `largest`.
double scale_of_piece(double bound, double largest) { return bound == largest ? 1 : std::exp(bound - largest); }

const Exponentials& largest_piece(const Exponentials* parts, std::int64_t count) {
  return *std::ranges::max_element(parts, parts + count, {}, &Exponentials::largest);
}

// Each piece subtracts its own maximum before it is exponentiated, and is then rescaled to the row's maximum.
void softmax_of_row(const SoftmaxLoops& loops, bool is_quiet, std::int64_t row, std::int64_t length, const float* x,
                    Exponentials* parts, float* out) {
  const std::int64_t pieces = ceil_div(length, max_piece);
  const float least = is_quiet ? 0 : std::numeric_limits<float>::lowest();
  for_each_piece_of_row(row, length, [&](std::int64_t piece, std::int64_t at, std::int64_t count) {
    parts[piece] = loops.exponentiate(x + at, count, least, out + at);
  });
  const float largest = largest_piece(parts, pieces).largest;
  double total = is_quiet ? scale_of_piece(0, largest) : 0;
  for (std::int64_t i = 0; i < pieces; ++i) total += parts[i].total * scale_of_piece(parts[i].largest, largest);
  for_each_piece_of_row(row, length, [&](std::int64_t piece, std::int64_t at, std::int64_t count) {
    loops.scale(out + at, count, static_cast<float>(scale_of_piece(parts[piece].largest, largest) / total));
  });
}

// The largest element adds exactly 1 to the total. That 1 is left to log1p, or small terms would be rounded away.
void log_softmax_of_row(const SoftmaxLoops& loops, std::int64_t row, std::int64_t length, const float* x,
                        Exponentials* parts, float* out) {
  const std::int64_t pieces = ceil_div(length, max_piece);
  for_each_piece_of_row(row, length, [&](std::int64_t piece, std::int64_t at, std::int64_t count) {
    parts[piece] = loops.total_beyond_one(x + at, count, std::numeric_limits<float>::lowest());
  });
  const Exponentials& top = largest_piece(parts, pieces);
  double excess = top.total;
  for (const Exponentials* part = parts; part != parts + pieces; ++part) {
    if (part != &top) excess += (1.0 + part->total) * scale_of_piece(part->largest, top.largest);
  }
  const auto log_total = static_cast<float>(std::log1p(excess));
  for_each_piece_of_row(row, length, [&](std::int64_t /*piece*/, std::int64_t at, std::int64_t count) {
    loops.subtract(x + at, count, top.largest, log_total, out + at);
  });
}

void softmax_of_rows(SoftmaxKind kind, const ReductionDims& dims, const float* x, float* out) {
  const SoftmaxLoops& loops = softmax_loops();
  parallel_sets(dims.outer, dims.length, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<Exponentials> parts(ceil_div(dims.length, max_piece));
    for (std::int64_t row = begin; row < end; ++row) {
      if (kind == SoftmaxKind::log) {
        log_softmax_of_row(loops, row, dims.length, x, parts.data(), out);
      } else {
        softmax_of_row(loops, kind == SoftmaxKind::quiet, row, dims.length, x, parts.data(), out);
      }
    }
  });
}

void softmax_gradient_of_rows(SoftmaxKind kind, const ReductionDims& dims, const float* result, const float* gradient,
                              float* out) {
  const SoftmaxLoops& loops = softmax_loops();
  const std::int64_t pieces = ceil_div(dims.length, max_piece);
  parallel_sets(dims.outer, dims.length, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<float> sums(pieces);
    const auto sum_of_row = [&](std::int64_t row, SoftmaxKind of, const float* terms) {
      for_each_piece_of_row(row, dims.length, [&](std::int64_t piece, std::int64_t at, std::int64_t count) {
        sums[piece] = loops.sum_gradient(of, result + at, terms + at, count);
      });
      return static_cast<float>(std::accumulate(sums.data(), sums.data() + pieces, 0.0));
    };
    for (std::int64_t row = begin; row < end; ++row) {
      const float total = sum_of_row(row, kind, gradient);
      // A row has at most one result above `dominance_bound`, so no two threads write this.
      float* dominant = nullptr;
      for_each_piece_of_row(row, dims.length, [&](std::int64_t /*piece*/, std::int64_t at, std::int64_t count) {
        const std::int64_t found = loops.row_gradient(kind, result + at, gradient + at, count, total, out + at);
        if (found >= 0) dominant = out + at + found;
      });
      if (dominant == nullptr) continue;
      *dominant = 0;
      *dominant = 0 - sum_of_row(row, SoftmaxKind::log, out);
    }
  });
}

/// Calls `task` with each block of columns and its offset. Columns are independent, so the width changes no result.
void for_each_softmax_block(const ReductionDims& dims, FunctionRef<void(const SoftmaxColumns&, std::int64_t)> task) {
  const std::int64_t share = round_up(ceil_div(dims.inner, ceil_div(thread_count(), dims.outer)), 16);
  const std::int64_t width = std::min(share, SoftmaxColumns::max_width);
  const std::int64_t blocks = ceil_div(dims.inner, width);
  parallel_ranges(dims.outer * blocks, ceil_div(piece_grain, width * dims.length),
                  [&](std::int64_t begin, std::int64_t end) {
                    for (std::int64_t block = begin; block < end; ++block) {
                      const std::int64_t column = block % blocks * width;
                      task({dims.length, std::min(width, dims.inner - column), dims.inner},
                           block / blocks * dims.length * dims.inner + column);
                    }
                  });
}

/// A batch of [length, inner] matrices, which it copies side by side into one block of columns, and back.
class GatheredSoftmaxes {
 public:
  static constexpr std::int64_t stride = 64;

  GatheredSoftmaxes(const ReductionDims& dims, std::int64_t first, std::int64_t count)
      : length_(dims.length), inner_(dims.inner), offset_(first * length_ * inner_), count_(count) {}

  SoftmaxColumns block() const { return {length_, count_ * inner_, stride}; }

  void gather(const float* from, float* columns) const {
    if (inner_ == 1) return transpose_(from + offset_, length_, columns, stride, count_, length_);
    for_each_element([&](std::int64_t at, std::int64_t in_block) { columns[in_block] = from[at]; });
  }

  void scatter(const float* columns, float* to) const {
    if (inner_ == 1) return transpose_(columns, stride, to + offset_, length_, length_, count_);
    for_each_element([&](std::int64_t at, std::int64_t in_block) { to[at] = columns[in_block]; });
  }

 private:
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    for (std::int64_t matrix = 0; matrix < count_; ++matrix) {
      for (std::int64_t i = 0; i < inner_; ++i) {
        for (std::int64_t row = 0; row < length_; ++row) {
          visit(offset_ + (matrix * length_ + row) * inner_ + i, row * stride + matrix * inner_ + i);
        }
      }
    }
  }

  TransposeKernel transpose_ = transpose_kernel(sizeof(float));
  std::int64_t length_;
  std::int64_t inner_;
  std::int64_t offset_;
  std::int64_t count_;
};

/// Calls `task` with each batch of matrices, and with scratch memory for two blocks.
void for_each_gathered_batch(const ReductionDims& dims,
                             FunctionRef<void(const GatheredSoftmaxes&, float*, float*)> task) {
  const std::int64_t matrices = GatheredSoftmaxes::stride / dims.inner;
  const std::int64_t room = dims.length * GatheredSoftmaxes::stride;
  parallel_ranges(dims.outer, matrices * ceil_div(piece_grain / 2, room), [&](std::int64_t begin, std::int64_t end) {
    const Scratch<float> blocks(2 * room);
    for (std::int64_t first = begin; first < end; first += matrices) {
      task({dims, first, std::min(matrices, end - first)}, blocks.data(), blocks.data() + room);
    }
  });
}

}  // namespace

bool CpuBackend::supports(const Softmax& problem) const {
  return problem.dtype == DType::f32 && softmax_method(problem.dims) != SoftmaxMethod::reference;
}

void CpuBackend::softmax(const Softmax& problem, const Array& x, float* out) {
  const SoftmaxLoops& loops = softmax_loops();
  const auto* scores = first_element<float>(x);
  const SoftmaxMethod method = softmax_method(problem.dims);
  if (method == SoftmaxMethod::rows) {
    softmax_of_rows(problem.kind, problem.dims, scores, out);
  } else if (method == SoftmaxMethod::columns) {
    for_each_softmax_block(problem.dims, [&](const SoftmaxColumns& block, std::int64_t at) {
      loops.columns(problem.kind, block, scores + at, out + at);
    });
  } else {
    for_each_gathered_batch(problem.dims, [&](const GatheredSoftmaxes& batch, float* columns, float* /*spare*/) {
      batch.gather(scores, columns);
      loops.columns(problem.kind, batch.block(), columns, columns);
      batch.scatter(columns, out);
    });
  }
}

void CpuBackend::softmax_backward(const Softmax& problem, const Array& result, const Array& gradient, float* out) {
  const SoftmaxLoops& loops = softmax_loops();
  const auto* results = first_element<float>(result);
  const auto* gradients = first_element<float>(gradient);
  const SoftmaxMethod method = softmax_method(problem.dims);
  if (method == SoftmaxMethod::rows) {
    softmax_gradient_of_rows(problem.kind, problem.dims, results, gradients, out);
  } else if (method == SoftmaxMethod::columns) {
    for_each_softmax_block(problem.dims, [&](const SoftmaxColumns& block, std::int64_t at) {
      loops.columns_gradient(problem.kind, block, results + at, gradients + at, out + at);
    });
  } else {
    for_each_gathered_batch(problem.dims, [&](const GatheredSoftmaxes& batch, float* result_columns, float* columns) {
      batch.gather(results, result_columns);
      batch.gather(gradients, columns);
      loops.columns_gradient(problem.kind, batch.block(), result_columns, columns, columns);
      batch.scatter(columns, out);
    });
  }
}

}  // namespace kiln::detail::cpu
