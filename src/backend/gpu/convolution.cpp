// Convolution and its gradients as matrix products, a few images at a time. For each image and group, im2col writes
// the input out as a matrix of columns, which is [input channels * taps, outputs].
#include <algorithm>
#include <limits>
#include <vector>

#include "backend/gpu/dialect.h"
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::int64_t most_column_bytes = std::int64_t{256} << 20;

constexpr std::string_view im2col_kernel = R"(
  if (THREAD_ID >= count) return;
  INDEX output = (INDEX)(THREAD_ID % all_outputs), tap = (INDEX)(THREAD_ID / all_outputs % all_taps);
  i64 position = THREAD_ID / all_outputs / all_taps * all_inputs, stride = 1;
  int is_inside = 1;
  UNROLLED for (int a = 2; a >= 0; --a) {
    const i64 input = (i64)(output % (INDEX)outputs[a]) * strides[a] + (i64)(tap % (INDEX)taps[a]) * dilations[a] - paddings[a];
    output /= (INDEX)outputs[a];
    tap /= (INDEX)taps[a];
    is_inside &= input >= 0 && input < inputs[a];
    position += input * stride;
    stride *= inputs[a];
  }
  columns[THREAD_ID] = is_inside ? planes[position] : 0;
)";

// Each input element sums its copies in the columns, so no two threads write to one element.
constexpr std::string_view col2im_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 within = THREAD_ID % all_inputs;
  const i64 index[3] = {within / inputs[2] / inputs[1], within / inputs[2] % inputs[1], within % inputs[2]};
  const GLOBAL T* channel = columns + THREAD_ID / all_inputs * all_taps * all_outputs;
  wide total = 0;
#define EACH_OUTPUT(a, tap, output) \
  for (i64 tap = 0, output, reach = index[a] + paddings[a]; tap < taps[a] && reach >= 0; ++tap, reach -= dilations[a]) \
    if (output = strides[a] == 1 ? reach : reach / strides[a], output * strides[a] == reach && output < outputs[a])
  EACH_OUTPUT(0, t0, o0) EACH_OUTPUT(1, t1, o1) EACH_OUTPUT(2, t2, o2) {
    total += channel[((t0 * taps[1] + t1) * taps[2] + t2) * all_outputs + (o0 * outputs[1] + o1) * outputs[2] + o2];
  }
  planes[THREAD_ID] = (T)total;
)";

// A matrix product makes NaN of zero times an infinity or a NaN, so padding and masked weights would let those through.
// This kernel sums each NaN result again, without the terms that have a factor of zero.
constexpr std::string_view repair_kernel = R"(
  if (THREAD_ID >= count || out[THREAD_ID] == out[THREAD_ID]) return;
  const i64 column = THREAD_ID % columns, row = THREAD_ID / columns % rows, matrix = THREAD_ID / columns / rows;
  const GLOBAL T* left = a + matrix / groups * a_strides[0] + matrix % groups * a_strides[1] + row * a_strides[2];
  const GLOBAL T* right = b + matrix / groups * b_strides[0] + matrix % groups * b_strides[1] + column * b_strides[3];
  wide total = 0;
  for (i64 k = 0; k < depth && total == total; ++k) {
    const T x = left[k * a_strides[3]], y = right[k * b_strides[2]];
    if (x != 0 && y != 0) total += (wide)x * y;
  }
  out[THREAD_ID] = (T)total;
)";

/// Multiplies [images, groups] pairs of matrices. A term with a factor of zero is zero, whatever the other factor.
void multiply(GpuBackend& backend, const Array& a, const Array& b, Precision precision, std::byte* out) {
  backend.matmul(a, b, precision, nullptr, out);
  const Shape& shape = a.layout.shape;
  const std::int64_t count = shape[0] * shape[1] * shape[2] * b.layout.shape[3];
  Launch launch(backend);
  launch.define("T", type_name(a.dtype)).pointer("T", "out", out);
  launch.pointer("T", "a", a.memory).integers("a_strides", a.layout.strides);
  launch.pointer("T", "b", b.memory).integers("b_strides", b.layout.strides);
  launch.integer("groups", shape[1]).integer("rows", shape[2]).integer("depth", shape[3]);
  launch.integer("columns", b.layout.shape[3]).integer("count", count).run(count, repair_kernel);
}

/// The images of a batch that are processed together.
class Images {
 public:
  Images(GpuBackend& backend, const Convolution& convolution, std::int64_t first, std::int64_t count)
      : backend_(backend), shape_(convolution), first_(first), count_(count) {}

  static std::int64_t at_once(const Convolution& shape, const Driver& driver) {
    const std::int64_t each = shape.groups * shape.input_channels * shape.geometry.taps() *
                              std::max(shape.geometry.outputs(), shape.output_channels) * element_size(shape.dtype);
    return std::max<std::int64_t>(std::min(most_column_bytes, driver.largest_allocation()) / each, 1);
  }

  std::int64_t count() const { return count_; }
  std::int64_t depth() const { return shape_.input_channels * shape_.geometry.taps(); }

  /// These two give [images, groups, rows, columns], within the memory of the whole batch or in memory of its own.
  Array part_of(const std::byte* batch, std::int64_t rows, std::int64_t columns) const {
    return matrices(batch + first_ * shape_.groups * rows * columns * element_size(shape_.dtype), rows, columns);
  }
  Array matrices(const std::byte* memory, std::int64_t rows, std::int64_t columns) const {
    return {const_cast<std::byte*>(memory), row_major({count_, shape_.groups, rows, columns}), shape_.dtype};
  }
  Array outputs(const std::byte* batch) const {
    return part_of(batch, shape_.output_channels, shape_.geometry.outputs());
  }
  Array weight(const std::byte* memory) const {
    Array array = matrices(memory, shape_.output_channels, depth());
    array.layout.strides[0] = 0;
    return array;
  }
  Array as_columns(const Memory& memory) const { return matrices(memory.data(), depth(), shape_.geometry.outputs()); }

  Memory allocate(std::int64_t rows, std::int64_t columns) const {
    return backend_.allocate(count_ * shape_.groups * rows * columns * element_size(shape_.dtype));
  }

  Memory im2col(const std::byte* input) const {
    Memory memory = allocate(depth(), shape_.geometry.outputs());
    launch(input, memory, as_columns(memory).layout.count(), im2col_kernel);
    backend_.index_checks().propagate({Extent(planes(input))}, Extent(as_columns(memory)));
    return memory;
  }

  void col2im(const Memory& memory, std::byte* input) const {
    launch(input, memory, planes(input).layout.count(), col2im_kernel);
    backend_.index_checks().propagate({Extent(as_columns(memory))}, Extent(planes(input)));
  }

 private:
  Array planes(const std::byte* batch) const { return part_of(batch, shape_.input_channels, shape_.geometry.inputs()); }

  void launch(const std::byte* input, const Memory& memory, std::int64_t threads, std::string_view body) const {
    const ConvolutionGeometry& geometry = shape_.geometry;
    Launch launch(backend_);
    const auto per_axis = [&](const char* name, std::int64_t ConvolutionAxis::* field) {
      launch.integers(name, std::array{geometry.axes[0].*field, geometry.axes[1].*field, geometry.axes[2].*field});
    };
    per_axis("inputs", &ConvolutionAxis::inputs);
    per_axis("outputs", &ConvolutionAxis::outputs);
    per_axis("taps", &ConvolutionAxis::taps);
    per_axis("strides", &ConvolutionAxis::stride);
    per_axis("dilations", &ConvolutionAxis::dilation);
    per_axis("paddings", &ConvolutionAxis::padding);
    launch.integer("all_inputs", geometry.inputs())
        .integer("all_outputs", geometry.outputs())
        .integer("all_taps", geometry.taps());
    launch.define("T", type_name(shape_.dtype)).pointer("T", "columns", memory.data());
    const bool is_short = std::max(geometry.outputs(), geometry.taps()) <= std::numeric_limits<std::uint32_t>::max();
    launch.define("INDEX", is_short ? "u32" : "u64").pointer("T", "planes", planes(input).memory);
    launch.integer("count", threads).run(threads, body);
  }

  GpuBackend& backend_;
  const Convolution& shape_;
  std::int64_t first_;
  std::int64_t count_;
};

Array with_matrices_transposed(Array x) {
  x.layout = permuted(x.layout, {0, 1, 3, 2});
  return x;
}

std::vector<Images> split_batch(GpuBackend& backend, const Convolution& convolution) {
  std::vector<Images> parts;
  const std::int64_t most = Images::at_once(convolution, backend.driver());
  for (std::int64_t first = 0; first < convolution.batch; first += most) {
    parts.emplace_back(backend, convolution, first, std::min(most, convolution.batch - first));
  }
  return parts;
}

}  // namespace

void GpuBackend::convolution(const Convolution& problem, const Array& input, const Array& weight,
                             const BoundProgram* epilogue, const Array& out) {
  for (const Images& images : split_batch(*this, problem)) {
    const Memory columns = images.im2col(first_element(input));
    multiply(*this, images.weight(first_element(weight)), images.as_columns(columns), problem.precision,
             images.outputs(first_element(out)).memory);
  }
  run_epilogue(epilogue, first_element(out));
}

void GpuBackend::convolution_backward_input(const Convolution& problem, const Array& gradient, const Array& weight,
                                            const BoundProgram* epilogue, const Array& out) {
  for (const Images& images : split_batch(*this, problem)) {
    const Memory columns = images.allocate(images.depth(), problem.geometry.outputs());
    multiply(*this, with_matrices_transposed(images.weight(first_element(weight))),
             images.outputs(first_element(gradient)), problem.precision, columns.data());
    images.col2im(columns, first_element(out));
  }
  run_epilogue(epilogue, first_element(out));
}

void GpuBackend::convolution_backward_weight(const Convolution& problem, const Array& input, const Array& gradient,
                                             const BoundProgram* epilogue, const Array& out) {
  const DType dtype = problem.dtype;
  const std::vector<Images> parts = split_batch(*this, problem);
  const std::int64_t size = problem.groups * problem.output_channels * parts[0].depth();
  const auto add_up = [&](std::byte* terms, std::int64_t count, std::byte* to) {
    const Layout layout = row_major({count, size});
    reduce(ReduceOp::sum, BoundProgram::identity({terms, layout, dtype}), {1, count, size}, to);
  };
  const Memory sums = allocate(std::ssize(parts) * size * element_size(dtype));
  std::byte* next = parts.size() == 1 ? first_element(out) : sums.data();
  for (const Images& images : parts) {
    const Memory terms = images.allocate(problem.output_channels, images.depth());
    multiply(*this, images.outputs(first_element(gradient)),
             with_matrices_transposed(images.as_columns(images.im2col(first_element(input)))), problem.precision,
             terms.data());
    add_up(terms.data(), images.count(), next);
    next += size * element_size(dtype);
  }
  if (parts.size() > 1) add_up(sums.data(), std::ssize(parts), first_element(out));
  run_epilogue(epilogue, first_element(out));
}

}  // namespace kiln::detail::gpu
