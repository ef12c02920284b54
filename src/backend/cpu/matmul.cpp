// Matrix multiplication.
//
// A block of B is packed into panels and stays in L2, while strips of six rows of A, each in L1, pass over it. A
// strip's results get their epilogue as soon as they are complete. Each element of C is summed over the same blocks
// of depth in the same order wherever it falls, so how threads divide C changes no bit.
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/runner.h"
#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// A strip of A this deep takes a quarter of a 32 KiB L1, which B streams through.
constexpr std::int64_t max_depth_bytes = 1280;

/// Rows of A that are packed at once where they are not contiguous: whole strips, and whole cache lines.
constexpr std::int64_t packed_rows = 48;

/// Multiply-adds that are worth a thread.
constexpr std::int64_t grain = std::int64_t{1} << 17;

/// Matrices with this few multiply-adds cost more to pack than to multiply.
constexpr std::int64_t most_for_scalars = 128;

/// Half of L2; the rest is for the rows of A and C that pass through.
std::int64_t packed_block_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const std::int64_t l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr std::int64_t l2_bytes = 0;
#endif
  return std::clamp<std::int64_t>(l2_bytes / 2, std::int64_t{128} << 10, std::int64_t{1} << 20);
}

template <class T>
struct Matrix {
  const T* at(std::int64_t row, std::int64_t column) const { return first + row * row_stride + column * column_stride; }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The matrices of an array whose leading axes are the batch.
template <class T>
class Batch {
 public:
  explicit Batch(const Array& array) : elements_(reinterpret_cast<const T*>(array.memory)) {
    const Layout& layout = array.layout;
    const int row_axis = layout.rank() - 2;
    starts_.offset = layout.offset;
    for (int axis = 0; axis < row_axis; ++axis) starts_.add_axis(layout.shape[axis], layout.strides[axis]);
    // An axis of size 1 counts as contiguous, so that its arbitrary stride cannot choose the method.
    row_stride = layout.shape[row_axis] == 1 ? 1 : layout.strides[row_axis];
    column_stride = layout.shape.back() == 1 ? 1 : layout.strides.back();
  }

  std::int64_t size() const { return starts_.count(); }
  Matrix<T> operator[](std::int64_t i) const {
    return {elements_ + position_of(starts_, i), row_stride, column_stride};
  }

  std::int64_t row_stride;
  std::int64_t column_stride;

 private:
  const T* elements_;
  Layout starts_;
};

/// Rows and columns of one matrix of the result.
struct Region {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

template <class T>
class Multiplication {
 public:
  Multiplication(const Array& a, const Array& b, const Program* epilogue, std::byte* out)
      : a_(a),
        b_(b),
        c_(reinterpret_cast<T*>(out)),
        rows_(a.layout.shape[a.layout.rank() - 2]),
        columns_(b.layout.shape.back()),
        depth_(a.layout.shape.back()),
        block_depth_(ceil_div(depth_, ceil_div(depth_ * std::int64_t{sizeof(T)}, max_depth_bytes))),
        strips_(ceil_div(rows_, strip_rows)),
        panels_(ceil_div(columns_, kernels_.panel_width)) {
    if (epilogue != nullptr) epilogue_.emplace(*epilogue);
  }

  void run() const {
    const bool contiguous_depth = a_.column_stride == 1 && b_.row_stride == 1;
    if (a_.size() > 1 && rows_ * columns_ <= most_for_scalars / depth_) {
      run_on_scalars();
    } else if (contiguous_depth && std::min(rows_, columns_) <= 2 && depth_ >= 32) {
      run_as_dot_products();
    } else {
      run_in_blocks();
    }
  }

 private:
  std::int64_t index_of(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return (matrix * rows_ + row) * columns_ + column;
  }

  /// Calls `task` with this thread's runner of the epilogue, or null if there is none.
  void with_epilogue(FunctionRef<void(Runner*)> task) const {
    if (!epilogue_) return task(nullptr);
    Runner runner(*epilogue_);
    task(&runner);
  }

  void finish(const Region& region, Runner* runner) const {
    if (runner == nullptr) return;
    const std::int64_t rows_at_once = region.columns == columns_ ? region.rows : 1;
    for (std::int64_t row = 0; row < region.rows; row += rows_at_once) {
      const std::int64_t first = index_of(region.matrix, region.row + row, region.column);
      runner->evaluate(first, rows_at_once * region.columns, reinterpret_cast<std::byte*>(c_ + first));
    }
  }

  void run_on_scalars() const {
    const std::int64_t size = rows_ * columns_;
    parallel_ranges(a_.size(), grain / 16 / (size * depth_), [&](std::int64_t begin, std::int64_t end) {
      T* c = c_ + begin * size;
      for (std::int64_t matrix = begin; matrix < end; ++matrix) {
        const Matrix<T> a = a_[matrix];
        const Matrix<T> b = b_[matrix];
        for (std::int64_t row = 0; row < rows_; ++row) {
          for (std::int64_t column = 0; column < columns_; ++column) {
            T sum = 0;
            for (std::int64_t k = 0; k < depth_; ++k) sum += *a.at(row, k) * *b.at(k, column);
            *c++ = sum;
          }
        }
      }
      with_epilogue([&](Runner* runner) { finish({begin, 0, (end - begin) * rows_, 0, columns_}, runner); });
    });
  }

  // With one or two vectors on one side, the other is read too few times to pay for packing.
  void run_as_dot_products() const {
    constexpr std::int64_t band = 64;
    const bool few_rows = rows_ <= columns_;
    const std::int64_t many = few_rows ? columns_ : rows_;
    const std::int64_t bands = ceil_div(many, band);
    const std::int64_t bands_per_grain = ceil_div(grain / 4, std::min(many, band) * depth_);
    parallel_ranges(a_.size() * bands, bands_per_grain, [&](std::int64_t begin, std::int64_t end) {
      with_epilogue([&](Runner* runner) {
        for (std::int64_t unit = begin; unit < end; ++unit) {
          const std::int64_t first = unit % bands * band;
          const std::int64_t count = std::min(band, many - first);
          const Region region =
              few_rows ? Region{unit / bands, 0, rows_, first, count} : Region{unit / bands, first, count, 0, columns_};
          multiply_by_dots(region, few_rows);
          finish(region, runner);
        }
      });
    });
  }

  void multiply_by_dots(const Region& region, bool few_rows) const {
    const Matrix<T> a = a_[region.matrix];
    const Matrix<T> b = b_[region.matrix];
    T* c = c_ + index_of(region.matrix, region.row, region.column);
    for (std::int64_t i = 0; i < (few_rows ? rows_ : columns_); ++i) {
      if (few_rows) {
        kernels_.dot_rows(a.at(i, 0), b.at(0, region.column), b.column_stride, region.columns, depth_, c + i * columns_,
                          1);
      } else {
        kernels_.dot_rows(b.at(0, i), a.at(region.row, 0), a.row_stride, region.rows, depth_, c + i, columns_);
      }
    }
  }

  /// How each matrix of the result is cut into regions.
  struct Division {
    std::int64_t row_parts;
    std::int64_t column_parts;
  };

  // Threads divide columns first, because then no two pack the same part of B.
  Division divide(std::int64_t threads) const {
    const std::int64_t parts = ceil_div(threads, a_.size());
    const std::int64_t panel_bytes = block_depth_ * kernels_.panel_width * std::int64_t{sizeof(T)};
    const std::int64_t fewest = ceil_div(panels_, std::max<std::int64_t>(packed_block_bytes() / panel_bytes, 1));
    const std::int64_t column_parts = std::min(panels_, round_up(fewest, parts));
    // A few panels may not divide evenly. Then each thread takes all of them, and some of the rows.
    const std::int64_t widest_share = ceil_div(panels_, parts) * kernels_.panel_width;
    if (widest_share * parts * 8 > columns_ * 9 && rows_ >= parts * packed_rows) return {parts, fewest};
    return {std::min(strips_, ceil_div(parts, column_parts)), column_parts};
  }

  Region region_at(std::int64_t index, const Division& division) const {
    const auto row_at = [&](std::int64_t part) {
      return std::min(strips_ * part / division.row_parts * strip_rows, rows_);
    };
    const auto column_at = [&](std::int64_t part) {
      return std::min(panels_ * part / division.column_parts * kernels_.panel_width, columns_);
    };
    const std::int64_t column_part = index % division.column_parts;
    const std::int64_t row_part = index / division.column_parts % division.row_parts;
    return {index / division.column_parts / division.row_parts, row_at(row_part),
            row_at(row_part + 1) - row_at(row_part), column_at(column_part),
            column_at(column_part + 1) - column_at(column_part)};
  }

  void run_in_blocks() const {
    const double grains = static_cast<double>(a_.size() * rows_ * columns_) * static_cast<double>(depth_) / grain;
    const auto threads = static_cast<std::int64_t>(grains < 2 ? 1 : std::min<double>(grains, thread_count()));
    const Division division = divide(threads);
    const std::int64_t regions = a_.size() * division.row_parts * division.column_parts;
    const std::int64_t packed_columns = ceil_div(panels_, division.column_parts) * kernels_.panel_width;
    const std::int64_t scratch_bytes = (packed_columns + packed_rows) * block_depth_ * std::int64_t{sizeof(T)};
    parallel_ranges(regions, threads == 1 ? regions : ceil_div(regions, 8 * threads),
                    [&](std::int64_t begin, std::int64_t end) {
                      const Memory scratch = allocate_host(scratch_bytes);
                      with_epilogue([&](Runner* runner) {
                        for (std::int64_t i = begin; i < end; ++i) {
                          multiply(region_at(i, division), reinterpret_cast<T*>(scratch.data()), runner);
                        }
                      });
                    });
  }

  void multiply(const Region& region, T* scratch, Runner* runner) const {
    const Matrix<T> a = a_[region.matrix];
    const Matrix<T> b = b_[region.matrix];
    T* packed_a = scratch + round_up(region.columns, kernels_.panel_width) * block_depth_;
    Strip<T> strip{};
    strip.c_row_stride = columns_;
    strip.columns = region.columns;
    for (std::int64_t k = 0; k < depth_; k += block_depth_) {
      strip.depth = std::min(block_depth_, depth_ - k);
      strip.accumulate = k > 0;
      prepare_b({b.at(k, region.column), b.row_stride, b.column_stride}, region.rows, scratch, strip);
      for (std::int64_t done = 0; done < region.rows; done += packed_rows) {
        const std::int64_t row = region.row + done;
        const std::int64_t rows = std::min(packed_rows, region.rows - done);
        const Matrix<T> block = prepare_a({a.at(row, k), a.row_stride, a.column_stride}, rows, strip.depth, packed_a);
        strip.a_row_stride = block.row_stride;
        strip.a_depth_stride = block.column_stride;
        for (std::int64_t i = 0; i < rows; i += strip_rows) {
          strip.a = block.at(i, 0);
          strip.c = c_ + index_of(region.matrix, row + i, region.column);
          strip.rows = std::min<std::int64_t>(strip_rows, rows - i);
          kernels_.multiply_strip(strip);
          if (k + strip.depth < depth_) continue;
          finish({region.matrix, row + i, strip.rows, region.column, region.columns}, runner);
        }
      }
    }
  }

  /// Rows that are contiguous are read where they are. Others would each pull in a cache line for every element.
  static Matrix<T> prepare_a(const Matrix<T>& a, std::int64_t rows, std::int64_t depth, T* packed) {
    if (a.column_stride == 1) return a;
    for (std::int64_t k = 0; k < depth; ++k) {
      if (a.row_stride == 1) {
        std::copy_n(a.at(0, k), rows, packed + k * packed_rows);
      } else {
        for (std::int64_t row = 0; row < rows; ++row) packed[k * packed_rows + row] = *a.at(row, k);
      }
    }
    return {packed, 1, packed_rows};
  }

  /// Points `strip` at a block of B: packed, unless a single strip reads it and it has whole vectors.
  void prepare_b(const Matrix<T>& b, std::int64_t rows, T* packed, Strip<T>& strip) const {
    const std::int64_t width = kernels_.panel_width;
    const bool in_place = b.column_stride == 1 && rows <= strip_rows && strip.columns % kernels_.lanes == 0;
    strip.b = in_place ? b.first : packed;
    strip.b_depth_stride = in_place ? b.row_stride : width;
    strip.b_panel_stride = in_place ? width : width * strip.depth;
    if (in_place) return;
    if (b.column_stride == 1) {
      kernels_.pack_panels(b.first, b.row_stride, strip.depth, strip.columns, packed);
      return;
    }
    const TransposeKernel transpose = transpose_kernel(sizeof(T));
    for (std::int64_t column = 0; column < strip.columns; column += width, packed += strip.b_panel_stride) {
      const std::int64_t columns = std::min(width, strip.columns - column);
      if (columns % kernels_.lanes != 0) std::fill_n(packed, strip.b_panel_stride, T{0});
      if (b.row_stride == 1) {
        transpose(b.at(0, column), b.column_stride, packed, width, columns, strip.depth);
        continue;
      }
      for (std::int64_t k = 0; k < strip.depth; ++k) {
        for (std::int64_t i = 0; i < columns; ++i) packed[k * width + i] = *b.at(k, column + i);
      }
    }
  }

  MatmulKernels<T> kernels_ = matmul_kernels<T>();
  Batch<T> a_;
  Batch<T> b_;
  T* c_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t depth_;
  std::int64_t block_depth_;
  std::int64_t strips_;
  std::int64_t panels_;
  std::optional<Plan> epilogue_;
};

}  // namespace

void CpuBackend::matmul(const Array& a, const Array& b, const Program* epilogue, std::byte* out) {
  if (a.dtype == DType::f32) {
    Multiplication<float>(a, b, epilogue, out).run();
  } else {
    Multiplication<double>(a, b, epilogue, out).run();
  }
}

}  // namespace kiln::detail::cpu
