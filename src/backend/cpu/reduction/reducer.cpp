// Chooses the axis along which a reduction's vectors run, and divides its groups among the threads.
#include "backend/cpu/reduction/reducer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/reduction/arg_reduce.h"
#include "backend/cpu/simd/sum_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// The length of a group when rows are wide. Each column of such a group is one chain of roundings.
constexpr std::int64_t column_group = 32;

/// Vectors do not run along an axis this short, such as that of colours or coordinates, if they have another choice.
constexpr std::int64_t short_axis = 4;

/// A shorter row of floats is added up in order, since adding up its lanes would take longer.
constexpr std::int64_t shortest_summed_row = 16;

/// A long row of a sum is cut into segments of this many groups, each of which gives one number.
constexpr std::int64_t groups_per_segment = 16;

constexpr std::int64_t partial_sum_bytes = 8192;

bool adds_floats(ReduceOp reduction, DType dtype) {
  return (reduction == ReduceOp::sum || reduction == ReduceOp::mean) && kind_of(dtype) == Float;
}

/// Whether a group is read whole: rows so short are spread over the lanes of several vectors.
bool has_narrow_groups(const ReductionDims& dims) {
  return dims.inner < reduction_width ||
         (dims.length <= column_group && dims.length * dims.inner <= max_read && dims.outer > 1);
}

/// The axes of `shape`, with the last ones that hold `moved` elements in front of those before them that hold `passed`.
Axes with_last_axes_moved(const Shape& shape, std::int64_t moved, std::int64_t passed) {
  const auto first_of_last = [&](std::int64_t elements) {
    int axis = shape.rank();
    for (; elements > 1; elements /= shape[axis]) --axis;
    return axis;
  };
  Axes order = all_axes(shape.rank());
  std::rotate(order.begin() + first_of_last(moved * passed), order.begin() + first_of_last(moved), order.end());
  return order;
}

/// Reduces [outer, groups, width] at `from` to [outer, width] at `out`.
void reduce_groups(const ReduceKernels& kernels, const std::byte* from, const ReductionDims& dims, std::int64_t size,
                   std::byte* out) {
  const std::int64_t row_bytes = dims.inner * size;
  const std::int64_t groups = ceil_div(dims.length, column_group);
  const Scratch<std::byte> partial(groups > 1 ? dims.outer * groups * row_bytes : 0);
  std::byte* to = groups > 1 ? partial.data() : out;
  const std::int64_t grain = ceil_div(reduction_grain, std::min(dims.length, column_group) * dims.inner);
  parallel_ranges(dims.outer * groups, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t outer = quotient_of(unit, groups);
      const std::int64_t start = (unit - outer * groups) * column_group;
      const std::byte* first = from + (outer * dims.length + start) * row_bytes;
      std::copy_n(first, row_bytes, to + unit * row_bytes);
      kernels.into_row(first + row_bytes, std::min(column_group, dims.length - start) - 1, dims.inner,
                       to + unit * row_bytes);
    }
  });
  if (groups > 1) reduce_groups(kernels, to, {dims.outer, groups, dims.inner}, size, out);
}

/// Calls `write_groups` with the memory for [outer, groups, width] results, and then reduces those to `out`.
template <class WriteGroups>
void in_two_levels(const ReduceKernels& kernels, const ReductionDims& groups, std::int64_t size, std::byte* out,
                   const WriteGroups& write_groups) {
  if (groups.length == 1) return write_groups(out);
  const Scratch<std::byte> partial(groups.outer * groups.length * groups.inner * size);
  write_groups(partial.data());
  reduce_groups(kernels, partial.data(), groups, size, out);
}

BoundProgram scaled_by(BoundProgram program, double scale) {
  const DType dtype = program.dtype();
  const auto value = static_cast<ValueId>(program.code.size() - 1);
  program.emit({Op::multiply, dtype, {value, program.constant(to_bits(scale, dtype), dtype)}});
  return program;
}

}  // namespace

/// The same sums of values that are scaled down so far that no partial sum overflows. Scaling all sums would cost tiny
/// values their digits.
struct Reducer::ScaledSum {
  explicit ScaledSum(const Reducer& of)
      : scale(1 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(of.given_dims_.length)))),
        program(scaled_by(of.program_, scale)),
        reducer(ReduceOp::sum, program, of.given_dims_, of.links_) {}

  double scale;
  BoundProgram program;
  Reducer reducer;
};

Reducer::Traversal::Traversal(ReduceOp reduction, const BoundProgram& program, const ReductionDims& given)
    : dims(given) {
  if (gives_indices(reduction)) return;
  const bool is_float_sum = adds_floats(reduction, program.dtype());
  // An input that is broadcast can be copied in any order at little cost, as for the distances between points. Fusion
  // decides what the inputs are, so this is not for max and min of floats, whose order chooses between 0 and -0.
  const bool has_one_order = given.length < shortest_summed_row && (is_float_sum || kind_of(program.dtype()) != Float);
  const bool is_short =
      given.length <= short_axis || (has_one_order && std::ranges::all_of(program.inputs, is_read_many_times));
  if (given.inner == 1 && is_short && given.outer >= reduction_width) {
    order = with_last_axes_moved(program.shape, given.length, given.outer);
    dims = {1, given.length, given.outer};
  } else if (is_float_sum && given.inner > 1 && given.inner <= short_axis && given.length > column_group) {
    order = with_last_axes_moved(program.shape, given.inner, given.length);
    dims = {given.outer * given.inner, given.length, 1};
  }
  sums_rows = is_float_sum && dims.inner == 1 && dims.length >= shortest_summed_row;
}

Reducer::Reducer(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims,
                 std::span<const BufferLink> links)
    : reduction_(reduction),
      program_(program),
      given_dims_(dims),
      links_(links),
      traversal_(reduction, program, dims),
      loop_(program, {.buffers_results = true,
                      .summed_length = traversal_.sums_rows ? traversal_.dims.length : 0,
                      .order = traversal_.order.rank() > 0 ? &traversal_.order : nullptr,
                      .links = links}),
      kernels_(reduce_kernels(reduction, program.dtype())) {}

Reducer::~Reducer() = default;

std::int64_t Reducer::granularity() const {
  return gives_indices(reduction_) || has_narrow_groups(traversal_.dims) ? traversal_.dims.inner : 1;
}

void Reducer::run(std::int64_t begin, std::int64_t end, std::byte* out, BufferAddresses buffers) const {
  const ReductionDims& dims = traversal_.dims;
  if (gives_indices(reduction_)) {
    return arg_reduce(reduction_ == ReduceOp::argmax, loop_, buffers, begin * dims.length,
                      {(end - begin) / dims.inner, dims.length, dims.inner}, out);
  }
  const Part part = {begin, end - begin, out, buffers};
  reduce(part);
  if (!adds_floats(reduction_, loop_.dtype)) return;
  const auto divisor = static_cast<double>(reduction_ == ReduceOp::mean ? dims.length : 1);
  if (!sum_kernels(loop_.dtype).finish(out, part.count, divisor)) redo_overflowed_sums(part);
}

void Reducer::redo_overflowed_sums(const Part& part) const {
  {
    const std::lock_guard lock(scaled_mutex_);
    if (scaled_ == nullptr) scaled_ = or_memory_error([&] { return std::make_unique<const ScaledSum>(*this); });
  }
  const Scratch<std::byte> scaled(part.count * loop_.result_size);
  scaled_->reducer.reduce({part.begin, part.count, scaled.data(), part.buffers});
  const double divisor = scaled_->scale * static_cast<double>(reduction_ == ReduceOp::mean ? given_dims_.length : 1);
  const auto replace = [&]<class T>(T* results) {
    for (std::int64_t i = 0; i < part.count; ++i) {
      if (!std::isfinite(results[i]))
        results[i] = reinterpret_cast<const T*>(scaled.data())[i] / static_cast<T>(divisor);
    }
  };
  loop_.dtype == DType::f32 ? replace(reinterpret_cast<float*>(part.out))
                            : replace(reinterpret_cast<double*>(part.out));
}

void Reducer::reduce(const Part& part) const {
  if (traversal_.sums_rows) return sum_rows(part);
  if (has_narrow_groups(traversal_.dims)) return reduce_narrow(part);
  // A part is whole matrices, or else is cut where one ends.
  const std::int64_t inner = traversal_.dims.inner;
  for (std::int64_t done = 0; done < part.count;) {
    const std::int64_t column = (part.begin + done) % inner;
    const std::int64_t left = part.count - done;
    const std::int64_t count = column == 0 && left >= inner ? left / inner * inner : std::min(left, inner - column);
    reduce_wide({part.begin + done, count, part.out + done * loop_.result_size, part.buffers});
    done += count;
  }
}

void Reducer::sum_rows(const Part& part) const {
  const SumKernels& sums = sum_kernels(loop_.dtype);
  const std::int64_t size = loop_.result_size;
  const std::int64_t length = traversal_.dims.length;
  const std::int64_t group = sums.group_length;
  const std::int64_t segment = std::min(length, groups_per_segment * group);
  const std::int64_t segments = length == segment ? 1 : ceil_div(length, segment);
  const std::int64_t group_bytes = sums.lanes * size;

  // Writes the totals of one segment of some consecutive rows.
  const auto sum_segment = [&](Runner& runner, std::int64_t start, std::int64_t rows, std::int64_t own_length,
                               std::byte* to) {
    alignas(allocation_alignment) std::byte partial[partial_sum_bytes];
    if (length <= group) {
      runner.partial_sums(start, rows, length, partial);
      return sums.totals(partial, rows, to);
    }
    const std::int64_t whole = quotient_of(own_length, group);
    const std::int64_t groups = ceil_div(own_length, group);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::byte* own = partial + row * groups * group_bytes;
      if (whole > 0) runner.partial_sums(start + row * length, whole, group, own);
      if (whole < groups)
        runner.partial_sums(start + row * length + whole * group, 1, own_length - whole * group,
                            own + whole * group_bytes);
    }
    sums.partial_sums(partial, rows, groups * sums.lanes, partial);
    sums.totals(partial, rows, to);
  };

  const std::int64_t rows_at_once =
      segments > 1 ? 1 : quotient_of(partial_sum_bytes, group_bytes * ceil_div(segment, group));
  in_two_levels(kernels_, {part.count, segments, 1}, size, part.out, [&](std::byte* out) {
    // Rows that are the channels of one array take turns, so that each segment is read from memory once.
    const std::int64_t channels = given_dims_.inner;
    parallel_ranges(
        part.count * segments, ceil_div(reduction_grain, segment), [&](std::int64_t unit, std::int64_t end) {
          Runner runner(loop_, part.buffers);
          for (; unit < end; unit += rows_at_once) {
            const std::int64_t index = segments == 1 ? 0 : unit / channels % segments;
            const std::int64_t row = segments == 1 ? unit : unit / (channels * segments) * channels + unit % channels;
            sum_segment(runner, (part.begin + row) * length + index * segment, std::min(rows_at_once, end - unit),
                        std::min(segment, length - index * segment), out + (row * segments + index) * size);
          }
        });
  });
}

/// Reads as many whole groups at a time as fit.
void Reducer::reduce_narrow(const Part& part) const {
  const std::int64_t length = traversal_.dims.length;
  const std::int64_t inner = traversal_.dims.inner;
  const std::int64_t group = std::min(length, inner < reduction_width ? max_read / inner / 16 * 16 : column_group);
  const ReductionDims groups = {quotient_of(part.count, inner), ceil_div(length, group), inner};
  const std::int64_t units_per_read = groups.length == 1 ? quotient_of(max_read, length * inner) : 1;
  in_two_levels(kernels_, groups, loop_.result_size, part.out, [&](std::byte* out) {
    parallel_ranges(groups.outer * groups.length, reduction_grain / (group * inner),
                    [&](std::int64_t begin, std::int64_t end) {
                      Runner runner(loop_, part.buffers);
                      for (std::int64_t unit = begin; unit < end; unit += units_per_read) {
                        const std::int64_t outer = quotient_of(unit, groups.length);
                        const std::int64_t start = (unit - outer * groups.length) * group;
                        const std::int64_t units = std::min(units_per_read, end - unit);
                        const std::int64_t rows = std::min(group, length - start);
                        const std::byte* values =
                            runner.read(part.begin * length + (outer * length + start) * inner, units * rows * inner);
                        std::byte* results = out + unit * inner * loop_.result_size;
                        if (inner == 1) {
                          kernels_.each_row(values, units, rows, results);
                        } else {
                          kernels_.each_column(values, units, rows, inner, results);
                        }
                      }
                    });
  });
}

/// Reads only a few rows of a group at a time. The part is whole matrices, or some columns of one.
void Reducer::reduce_wide(const Part& part) const {
  const std::int64_t length = traversal_.dims.length;
  const std::int64_t inner = traversal_.dims.inner;
  const std::int64_t size = loop_.result_size;
  const std::int64_t columns = std::min(part.count, inner);
  const std::int64_t origin = part.begin / inner * length * inner + part.begin % inner;
  const ReductionDims groups = {part.count / columns, ceil_div(length, column_group), columns};
  const std::int64_t bands = ceil_div(columns, max_read);
  const std::int64_t grain = ceil_div(reduction_grain, std::min(length, column_group) * std::min(columns, max_read));
  in_two_levels(kernels_, groups, size, part.out, [&](std::byte* out) {
    parallel_ranges(groups.outer * groups.length * bands, grain, [&](std::int64_t begin, std::int64_t end) {
      Runner runner(loop_, part.buffers);
      // Whole rows follow each other. If they are read in place they need no buffer, so a group is one read.
      std::int64_t rows_per_read = 1;
      if (columns == inner && bands == 1) rows_per_read = runner.reads_in_place() ? column_group : max_read / inner;
      for (std::int64_t unit = begin; unit < end; ++unit) {
        const std::int64_t group = unit / bands;
        const std::int64_t column = unit % bands * max_read;
        const std::int64_t width = std::min(max_read, columns - column);
        const std::int64_t first_row = group % groups.length * column_group;
        const std::int64_t rows = std::min(column_group, length - first_row);
        const std::int64_t start = origin + (group / groups.length * length + first_row) * inner + column;
        std::byte* results = out + (group * columns + column) * size;
        runner.evaluate(start, width, results);
        for (std::int64_t row = 1; row < rows; row += rows_per_read) {
          const std::int64_t count = std::min(rows_per_read, rows - row);
          kernels_.into_row(runner.read(start + row * inner, count * width), count, width, results);
        }
      }
    });
  });
}

void CpuBackend::reduce(ReduceOp reduction, const BoundProgram& program, const ReductionDims& dims, std::byte* out) {
  const Reducer reducer(reduction, program, dims);
  const std::int64_t results = dims.outer * dims.inner;
  if (gives_indices(reduction) || dims.length > column_group) return reducer.run(0, results, out);
  // The results of a short axis are many, so they are finished a few at a time, while they are in cache.
  const std::int64_t at_once = std::max(max_read / reducer.granularity(), std::int64_t{1}) * reducer.granularity();
  parallel_ranges(results, at_once * ceil_div(reduction_grain, at_once * dims.length),
                  [&](std::int64_t begin, std::int64_t end) {
                    for (; begin < end; begin += at_once) {
                      reducer.run(begin, std::min(begin + at_once, end), out + begin * element_size(program.dtype()));
                    }
                  });
}

}  // namespace kiln::detail::cpu
