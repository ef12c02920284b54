// Max pooling: its reference implementation, the calls of its kernels, and its gradient rule.
#include <span>

#include "autodiff/graph.h"
#include "core/context.h"
#include "fusion/fusion.h"
#include "kiln/indexing.h"
#include "ops/convolution/geometry.h"
#include "ops/convolution/pooling.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Gathers the elements of every window. A short window repeats its last element, which changes neither its maximum nor
/// the first index of that maximum.
AnyTensor max_pool_reference(const AnyTensor& x, std::span<const WindowBounds> bounds, AnyTensor* indices) {
  const auto axes = static_cast<int>(bounds.size());
  Shape shape = x.shape();
  AnyTensor positions = fusion::converted(0, {1, 1}, DType::i64, x.device());  // [windows, taps]
  for (int back = -axes; back < 0; ++back) {
    const WindowBounds& along = bounds[axes + back];
    const AnyTensor coordinates = minimum(along.coordinates(), along.last);
    shape[back] = coordinates.dim(0);
    positions = (positions.unsqueeze(1).unsqueeze(3) * x.dim(back) + coordinates.unsqueeze(1)).flatten(2).flatten(0, 1);
  }
  const AnyTensor planes = x.flatten(-axes).flatten(0, -2);
  const AnyTensor chosen = unrecorded([&] {
    const AnyTensor taps = reduce_keeping(ReduceOp::argmax, take(planes, 1, positions), {2});
    return gather_unchecked(positions.expand({planes.dim(0), -1, -1}), 2, taps).squeeze(2);
  });
  if (indices != nullptr) *indices = chosen.reshape(shape).clone();
  return gather_unchecked(planes, 1, chosen).reshape(shape);
}

AnyTensor max_pool_backward(const MaxPool& problem, const Shape& shape, const AnyTensor& indices,
                            const AnyTensor& gradient) {
  // A gradient that will be differentiated again must be made of operations that record their own.
  if (recording_enabled()) {
    return scatter_sum(gradient.reshape({problem.planes, -1}), {problem.planes, problem.geometry.inputs()}, 1,
                       indices.reshape({problem.planes, -1}).to(DType::i64))
        .reshape(shape);
  }
  const auto gradients = KernelInput::contiguous(gradient);
  const KernelInput positions(indices);
  AnyTensor result = fusion::allocated(shape, DType::f32, gradient.device());
  launch_on("max pool gradient", {&gradients, &positions})
      .max_pool_backward(problem, gradients.array(), positions.array(), first_element<float>(result));
  return result;
}

AnyTensor max_pool_by_kernel(MaxPool problem, const AnyTensor& x, int axes, AnyTensor* indices) {
  if (has_channels_last(x, axes)) problem.interleaved = x.dim(-axes - 1);
  const Shape shape = pooled_shape(x.shape(), problem.geometry, axes);
  const auto input = problem.interleaved > 1 ? KernelInput(x) : KernelInput::contiguous(x);
  const bool needs_indices = indices != nullptr || is_tracked(x);
  AnyTensor result = fusion::allocated(shape, DType::f32, x.device());
  const AnyTensor positions = needs_indices ? fusion::allocated(shape, DType::i32, x.device()) : AnyTensor();
  launch_on("max pool", {&input})
      .max_pool(problem, input.array(), first_element<float>(result), first_element<std::int32_t>(positions));
  if (indices != nullptr) *indices = positions.to(DType::i64);
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [problem, input_shape = x.shape(), positions](const Backward& step) {
                  return max_pool_backward(problem, input_shape, positions, step.gradient);
                });
}

/// Pools each layer of a volume, and then the results along the depth. In that order the first largest element of a
/// window is still the one that is chosen. It returns no value if the device lacks a kernel for either step.
AnyTensor try_max_pool_by_layers(const MaxPool& problem, const AnyTensor& x, AnyTensor* indices) {
  const auto& [depth, height, width] = problem.geometry.axes;
  const Shape shape = pooled_shape(x.shape(), problem.geometry, 3);
  const std::int64_t area = height.outputs * width.outputs;
  const MaxPool within = {{{{{}, height, width}}}, problem.planes * depth.inputs, problem.dtype};
  const MaxPool between = {{{{{}, depth, {area, area}}}}, problem.planes, problem.dtype};
  if (!has_kernel(x.device(), within) || !has_kernel(x.device(), between)) return {};

  AnyTensor in_layer;
  AnyTensor in_volume;
  const AnyTensor layers = max_pool_by_kernel(within, widened(x).reshape({-1, height.inputs, width.inputs}), 2,
                                              indices != nullptr ? &in_layer : nullptr);
  if (depth.is_pointwise() && indices == nullptr) return layers.reshape(shape);
  const AnyTensor result = max_pool_by_kernel(between, layers.reshape({-1, depth.inputs, area}), 2,
                                              indices != nullptr ? &in_volume : nullptr);
  if (indices != nullptr) {
    const AnyTensor starts = arange(0, depth.inputs, 1, Int, {.device = x.device()}) * within.geometry.inputs();
    const AnyTensor candidates = in_layer.reshape({-1, depth.inputs, area}) + starts.unsqueeze(1);
    *indices = gather_unchecked(candidates.flatten(1), 1, in_volume.flatten(1)).reshape(shape);
  }
  return result.reshape(shape);
}

/// If `x` is tracked and is the unchanged result of relu(z), returns the node of z. It returns null within a
/// checkpoint, whose two runs must build the same graph even if relu's record is consumed between them.
Ref<Node> source_of_relu(const AnyTensor& x) {
  if (!is_tracked(x) || node_of(x)->op() != Op::relu || current_context.observer != nullptr) return nullptr;
  const Ref<Record> record = node_of(x)->take_record(true);
  if (!record || !view_of(x).is_whole() || &view_of(record->result).block() != &view_of(x).block()) return nullptr;
  return record->inputs[0];
}

AnyTensor regular_max_pool(const AnyTensor& x, const ConvolutionGeometry& geometry, int axes, AnyTensor* indices) {
  // Max pooling and relu commute. If relu comes second, its gradient has fewer elements, and `x` need not be saved.
  if (Ref<Node> source = source_of_relu(x)) {
    return relu(regular_max_pool(attached(fusion::snapshot(x), std::move(source)), geometry, axes, indices));
  }
  const MaxPool problem = {geometry, x.size() / geometry.inputs(), arithmetic_dtype(x.dtype())};
  if (x.size() > 0 && axes == 3) {
    if (const AnyTensor result = try_max_pool_by_layers(problem, x, indices); result.has_value()) {
      return in_dtype(result, plain_dtype(x.dtype()));
    }
  } else if (x.size() > 0 && has_kernel(x.device(), problem)) {
    return in_dtype(max_pool_by_kernel(problem, widened(x), axes, indices), plain_dtype(x.dtype()));
  }
  if (problem.is_global()) {
    const Shape shape = pooled_shape(x.shape(), geometry, axes);
    const AnyTensor planes = x.flatten(-axes);
    const AnyTensor chosen = reduce_keeping(ReduceOp::argmax, planes, {-1});
    if (indices != nullptr) *indices = chosen.reshape(shape).clone();
    return gather_unchecked(planes, planes.rank() - 1, chosen).reshape(shape);
  }
  PoolVector<WindowBounds> bounds;
  for (const ConvolutionAxis& axis : std::span(geometry.axes).last(axes))
    bounds.push_back(WindowBounds::of(axis, x.device()));
  return max_pool_reference(x, bounds, indices);
}

}  // namespace

AnyTensor max_pool(const AnyTensor& x, const PoolSettings& settings, AnyTensor* indices) {
  const int axes = settings.kernel.rank();
  const char* name = PoolingNames{"max_pool1d", "max_pool2d", "max_pool3d"}[axes - 1];
  return regular_max_pool(x, pooling_geometry(name, x, settings), axes, indices);
}

AnyTensor adaptive_max_pool(const AnyTensor& x, const Shape& sizes, AnyTensor* indices) {
  const int axes = sizes.rank();
  const char* name = PoolingNames{"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"}[axes - 1];
  const std::optional<ConvolutionGeometry> geometry = regular_geometry(name, x, sizes);
  if (geometry) return regular_max_pool(x, *geometry, axes, indices);
  PoolVector<WindowBounds> bounds;
  for (int back = -axes; back < 0; ++back)
    bounds.push_back(WindowBounds::adaptive(x.dim(back), sizes[back], x.device()));
  return max_pool_reference(x, bounds, indices);
}

}  // namespace kiln::detail
