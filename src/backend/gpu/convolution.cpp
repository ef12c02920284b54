// Convolution and its transposes as matrix products with the windows written out, a few images at a time. For each
// image and group the windows are a matrix [input channels * taps, outputs].
#include <algorithm>
#include <limits>

#include "backend/convolution.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::int64_t most_window_bytes = std::int64_t{256} << 20;

constexpr std::string_view unfold_kernel = R"(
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
  geometry[THREAD_ID] = is_inside ? planes[position] : 0;
)";

// Each input gathers from the windows that reach it.
constexpr std::string_view fold_kernel = R"(
  if (THREAD_ID >= count) return;
  const i64 within = THREAD_ID % all_inputs;
  const i64 index[3] = {within / inputs[2] / inputs[1], within / inputs[2] % inputs[1], within % inputs[2]};
  const GLOBAL T* channel = geometry + THREAD_ID / all_inputs * all_taps * all_outputs;
  wide total = 0;
#define EACH_WINDOW(a, tap, output) \
  for (i64 tap = 0, output, reach = index[a] + paddings[a]; tap < taps[a] && reach >= 0; ++tap, reach -= dilations[a]) \
    if (output = strides[a] == 1 ? reach : reach / strides[a], output * strides[a] == reach && output < outputs[a])
  EACH_WINDOW(0, t0, o0) EACH_WINDOW(1, t1, o1) EACH_WINDOW(2, t2, o2) {
    total += channel[((t0 * taps[1] + t1) * taps[2] + t2) * all_outputs + (o0 * outputs[1] + o1) * outputs[2] + o2];
  }
  planes[THREAD_ID] = (T)total;
)";

// A matrix product makes NaN of zero times an infinity or a NaN, so padding and masked weights would let those through.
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

/// The products of [images, groups] matrices, in which a term with a factor of zero is zero.
void multiply(GpuBackend& backend, const Array& a, const Array& b, std::byte* out) {
  backend.matmul(a, b, nullptr, out);
  const Shape& shape = a.layout.shape;
  const std::int64_t count = shape[0] * shape[1] * shape[2] * b.layout.shape[3];
  Launch launch(backend);
  launch.define("T", type_name(a.dtype)).pointer("T", "out", out);
  launch.pointer("T", "a", a.memory).integers("a_strides", a.layout.strides);
  launch.pointer("T", "b", b.memory).integers("b_strides", b.layout.strides);
  launch.integer("groups", shape[1]).integer("rows", shape[2]).integer("depth", shape[3]);
  launch.integer("columns", b.layout.shape[3]).integer("count", count).run(count, repair_kernel);
}

/// Some images of a convolution.
class Images {
 public:
  Images(GpuBackend& backend, const Convolution& convolution, std::int64_t first, std::int64_t count)
      : backend_(backend), shape_(convolution), first_(first), count_(count) {}

  static std::int64_t at_once(const Convolution& shape, const Driver& driver) {
    const std::int64_t each = shape.groups * shape.input_channels * shape.geometry.taps() *
                              std::max(shape.geometry.outputs(), shape.output_channels) * element_size(shape.dtype);
    return std::max<std::int64_t>(std::min(most_window_bytes, driver.largest_allocation()) / each, 1);
  }

  std::int64_t count() const { return count_; }
  std::int64_t depth() const { return shape_.input_channels * shape_.geometry.taps(); }

  /// [images, groups, rows, columns] of a whole batch, or of just these images.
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
  Array windows(const Memory& memory) const { return matrices(memory.data(), depth(), shape_.geometry.outputs()); }

  Memory allocate(std::int64_t rows, std::int64_t columns) const {
    return backend_.allocate(count_ * shape_.groups * rows * columns * element_size(shape_.dtype));
  }

  Memory unfolded(const std::byte* input) const {
    Memory memory = allocate(depth(), shape_.geometry.outputs());
    launch(input, memory, windows(memory).layout.count(), unfold_kernel);
    backend_.index_checks().propagate({Extent(planes(input))}, Extent(windows(memory)));
    return memory;
  }

  void fold(const Memory& memory, std::byte* input) const {
    launch(input, memory, planes(input).layout.count(), fold_kernel);
    backend_.index_checks().propagate({Extent(windows(memory))}, Extent(planes(input)));
  }

 private:
  Array planes(const std::byte* batch) const { return part_of(batch, shape_.input_channels, shape_.geometry.inputs()); }

  void launch(const std::byte* input, const Memory& memory, std::int64_t threads, std::string_view body) const {
    const ConvolutionGeometry& geometry = shape_.geometry;
    Launch launch(backend_);
    const auto per_axis = [&](const char* name, std::int64_t WindowAxis::* field) {
      launch.integers(name, std::array{geometry.axes[0].*field, geometry.axes[1].*field, geometry.axes[2].*field});
    };
    per_axis("inputs", &WindowAxis::inputs);
    per_axis("outputs", &WindowAxis::outputs);
    per_axis("taps", &WindowAxis::taps);
    per_axis("strides", &WindowAxis::stride);
    per_axis("dilations", &WindowAxis::dilation);
    per_axis("paddings", &WindowAxis::padding);
    launch.integer("all_inputs", geometry.inputs())
        .integer("all_outputs", geometry.outputs())
        .integer("all_taps", geometry.taps());
    launch.define("T", type_name(shape_.dtype)).pointer("T", "geometry", memory.data());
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

class GpuConvolution final : public ConvolutionKernels {
 public:
  explicit GpuConvolution(GpuBackend& backend) : backend_(backend) {}

  void output(const Convolution& convolution, const std::byte* input, const std::byte* weight,
              const BoundProgram* epilogue, std::byte* out) const override {
    for (const Images& images : parts_of(convolution)) {
      multiply(backend_, images.weight(weight), images.windows(images.unfolded(input)), images.outputs(out).memory);
    }
    backend_.finish(epilogue, out);
  }

  void input(const Convolution& convolution, const std::byte* output, const std::byte* weight,
             const BoundProgram* epilogue, std::byte* out) const override {
    for (const Images& images : parts_of(convolution)) {
      const Memory shares = images.allocate(images.depth(), convolution.geometry.outputs());
      multiply(backend_, with_matrices_transposed(images.weight(weight)), images.outputs(output), shares.data());
      images.fold(shares, out);
    }
    backend_.finish(epilogue, out);
  }

  void weight(const Convolution& convolution, const std::byte* input, const std::byte* output,
              const BoundProgram* epilogue, std::byte* out) const override {
    const DType dtype = convolution.dtype;
    const std::vector<Images> parts = parts_of(convolution);
    const std::int64_t size = convolution.groups * convolution.output_channels * parts[0].depth();
    const auto add_up = [&](std::byte* terms, std::int64_t count, std::byte* to) {
      const Layout layout = row_major({count, size});
      backend_.reduce(ReduceOp::sum, {layout.shape, {{terms, layout, dtype}}, {{Op::load, dtype}}}, {1, count, size},
                      to);
    };
    const Memory sums = backend_.allocate(std::ssize(parts) * size * element_size(dtype));
    std::byte* next = parts.size() == 1 ? out : sums.data();
    for (const Images& images : parts) {
      const Memory terms = images.allocate(convolution.output_channels, images.depth());
      multiply(backend_, images.outputs(output), with_matrices_transposed(images.windows(images.unfolded(input))),
               terms.data());
      add_up(terms.data(), images.count(), next);
      next += size * element_size(dtype);
    }
    if (parts.size() > 1) add_up(sums.data(), std::ssize(parts), out);
    backend_.finish(epilogue, out);
  }

  bool suits_input(const Convolution& /*convolution*/) const override { return true; }

 private:
  std::vector<Images> parts_of(const Convolution& convolution) const {
    std::vector<Images> parts;
    const std::int64_t most = Images::at_once(convolution, backend_.driver());
    for (std::int64_t first = 0; first < convolution.batch; first += most) {
      parts.emplace_back(backend_, convolution, first, std::min(most, convolution.batch - first));
    }
    return parts;
  }

  GpuBackend& backend_;
};

}  // namespace

const ConvolutionKernels* new_convolution_kernels(GpuBackend& backend) { return new GpuConvolution(backend); }

}  // namespace kiln::detail::gpu
