/// \file
/// Sharing memory with OpenCV's `cv::Mat`. A program that includes this links OpenCV's core module itself.
///
/// Nothing is copied, each side sees the other's writes, and either may be destroyed first. Gradients do not cross.
#pragma once

#include <opencv2/core/mat.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "kiln/detail/exchange.h"
#include "kiln/error.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of the bridge to OpenCV.
struct OpenCvOptions {
  /// Whether the last axis of the tensor is the channels. By default it is if a real tensor that goes out has 3 axes,
  /// or a matrix that comes in has several channels.
  std::optional<bool> channels = {};
  /// As in `ShareOptions`.
  bool immutable = false;
};

namespace detail::opencv {

/// A complex number goes out as two channels.
inline constexpr std::pair<DType, int> depths[] = {
    {DType::u8, CV_8U},   {DType::i8, CV_8S},   {DType::u16, CV_16U}, {DType::i16, CV_16S}, {DType::i32, CV_32S},
    {DType::f16, CV_16F}, {DType::f32, CV_32F}, {DType::f64, CV_64F}, {DType::c64, CV_32F}, {DType::c128, CV_64F},
};

inline int exported_depth(DType dtype) {
  for (const auto& [ours, theirs] : depths) {
    if (ours == dtype) return theirs;
  }
  throw TypeError("to_opencv: OpenCV has no depth for " + to_string(dtype) + "; convert the tensor with to");
}

inline DType imported_dtype(int depth) {
  for (const auto& [ours, theirs] : depths) {
    if (theirs == depth) return ours;
  }
  throw TypeError("from_opencv: Kiln has no dtype for depth " + std::to_string(depth) + "; use convertTo first");
}

[[noreturn]] inline void refuse(const AnyTensor& x, const std::string& rule) {
  throw ShapeError("to_opencv: " + to_string(x.shape()) + " with strides " + to_string(x.strides()) + ": " + rule);
}

/// The arguments of the constructor of `cv::Mat`.
struct MatLayout {
  int dims = 2;
  std::array<int, max_rank> sizes = {1, 1};
  /// In bytes.
  std::array<std::size_t, max_rank> steps = {};
  int type = 0;
};

inline int checked_type(const AnyTensor& x, bool has_channels) {
  const int depth = exported_depth(x.dtype());
  const int parts = x.kind() == Complex ? 2 : 1;
  if (!has_channels) return CV_MAKETYPE(depth, parts);
  if (x.rank() == 0 || x.dim(-1) < 1 || x.dim(-1) > CV_CN_MAX / parts) {
    refuse(x, "an axis of channels has a size from 1 to " + std::to_string(CV_CN_MAX / parts) +
                  "; for one channel, pass {.channels = false}");
  }
  return CV_MAKETYPE(depth, static_cast<int>(x.dim(-1)) * parts);
}

inline MatLayout checked_layout(const AnyTensor& x, bool has_channels) {
  MatLayout layout = {.type = checked_type(x, has_channels)};
  const int axes = x.rank() - (has_channels ? 1 : 0);
  if (axes > layout.dims) layout.dims = axes;
  const std::int64_t number_bytes = CV_ELEM_SIZE1(layout.type) * (x.kind() == Complex ? 2 : 1);
  const auto addresses = [&](int axis) { return x.size() > 0 && x.dim(axis) > 1; };
  const char* rule = "OpenCV needs row-major order, with gaps only between rows; pass contiguous()";
  if (has_channels && addresses(axes) && x.strides()[axes] != 1) refuse(x, rule);

  // The elements that the later axes span.
  std::int64_t span = has_channels ? x.dim(-1) : 1;
  for (int axis = layout.dims - 1; axis >= 0; --axis) {
    const std::int64_t size = axis < axes ? x.dim(axis) : 1;
    const std::int64_t stride = axis < axes && addresses(axis) ? x.strides()[axis] : span;
    if (size > std::numeric_limits<int>::max()) refuse(x, "OpenCV's sizes must fit in an int");
    if (axis == layout.dims - 1 ? stride != span : stride < span) refuse(x, rule);
    layout.sizes[static_cast<std::size_t>(axis)] = static_cast<int>(size);
    layout.steps[static_cast<std::size_t>(axis)] = static_cast<std::size_t>(stride * number_bytes);
    span = x.size() > 0 ? stride * size : 0;
  }
  return layout;
}

}  // namespace detail::opencv

/// A `cv::Mat` over the memory of `x`, which it keeps alive, as do its copies and regions. [rows, columns] has one
/// channel, [rows, columns, channels] is an image, and a vector is a column. `x` first gets a block of its own if a
/// clone holds its block or that is read-only, so the call needs exclusive access to the storage, as a write does.
///
/// Throws `TypeError` for a dtype that OpenCV lacks, `ShapeError` for a layout that it lacks, `DeviceError` unless `x`
/// is on the CPU, and `GradientError` if it is tracked outside a `NoGrad` scope.
[[nodiscard]] inline cv::Mat to_opencv(const AnyTensor& x, const OpenCvOptions& options = {}) {
  detail::check_on_host("to_opencv", x);
  detail::opencv::MatLayout layout =
      detail::opencv::checked_layout(x, options.channels.value_or(x.rank() == 3 && x.kind() != Complex));
  const detail::SharedMemory memory =
      detail::export_memory("to_opencv", x, detail::Expressible::any_strides, {.immutable = options.immutable});
  if (x.size() == 0) return {layout.dims, layout.sizes.data(), layout.type};

  cv::Mat mat(layout.dims, layout.sizes.data(), layout.type, memory.data, layout.steps.data());
  // Given memory, OpenCV's allocator makes only the record that counts references. The last one deletes the record, and
  // with it the owner.
  mat.u = cv::Mat::getStdAllocator()->allocate(layout.dims, layout.sizes.data(), layout.type, memory.data,
                                               layout.steps.data(), cv::ACCESS_RW, cv::USAGE_DEFAULT);
  mat.u->allocatorContext = std::const_pointer_cast<void>(memory.owner);
  mat.addref();
  return mat;
}

/// A tensor over the memory of `mat`, with its sizes and then, if there are several, its channels. It holds a reference
/// to the memory, as a copy of `mat` would. So if `mat` was made over memory of the caller's, that must outlive it.
///
/// Throws `ShapeError` for more than 8 axes, or for several channels with `{.channels = false}`.
[[nodiscard]] inline AnyTensor from_opencv(const cv::Mat& mat, const OpenCvOptions& options = {}) {
  const bool has_channels = options.channels.value_or(mat.channels() > 1);
  if (!has_channels && mat.channels() > 1) {
    throw ShapeError("from_opencv: the matrix has " + std::to_string(mat.channels()) +
                     " channels, which need an axis; leave out {.channels = false}");
  }
  if (const int rank = mat.dims + (has_channels ? 1 : 0); rank > max_rank) {
    throw ShapeError("from_opencv: the tensor would have " + std::to_string(rank) + " axes; the most is " +
                     std::to_string(max_rank));
  }
  // A matrix that was never given a size has no dimensions.
  detail::SharedMemory memory = {.data = mat.data,
                                 .shape = mat.dims == 0 ? Shape{0, 0} : Shape{},
                                 .strides = mat.dims == 0 ? Strides{0, 0} : Strides{},
                                 .dtype = detail::opencv::imported_dtype(mat.depth()),
                                 .owner = std::make_shared<cv::Mat>(mat)};
  for (int axis = 0; axis < mat.dims; ++axis) {
    memory.shape.push_back(mat.size[axis]);
    memory.strides.push_back(static_cast<std::int64_t>(mat.step1(axis)));
  }
  if (has_channels) {
    memory.shape.push_back(mat.channels());
    memory.strides.push_back(1);
  }
  return detail::import_memory("from_opencv", memory, {.immutable = options.immutable});
}

}  // namespace kiln
