// Grids of positions, and sampling at them.
#include <algorithm>
#include <span>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/indexing.h"
#include "kiln/vision.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/resize_sampling.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

GridSampleOptions grid_sample_options(const Attributes& attributes) {
  return {
      attributes.choice<Interpolation>("mode", "linear",
                                       {{"nearest", Interpolation::nearest},
                                        {"linear", Interpolation::linear},
                                        {"bilinear", Interpolation::linear},
                                        {"cubic", Interpolation::cubic},
                                        {"bicubic", Interpolation::cubic}}),
      attributes.choice<GridPadding>(
          "padding_mode", "zeros",
          {{"zeros", GridPadding::zeros}, {"border", GridPadding::border}, {"reflection", GridPadding::reflection}}),
      attributes.flag("align_corners")};
}

std::string grid_sample_refusal(const Node& node) {
  grid_sample_options(node.attributes);
  return {};
}

/// One entry that each point reads, along one axis or along several. Each tensor is [batch, 1, points].
struct GridTap {
  AnyTensor index;
  AnyTensor weight;
  /// False where it reads the zeros around the input.
  AnyTensor is_read;
};

AnyTensor reflected_entries(const AnyTensor& entries, double size, bool align_corners) {
  const double mirror = align_corners ? 0 : -0.5;
  const double period = std::max(2 * (align_corners ? size - 1 : size), 1.0);
  const AnyTensor phase = abs(entries - mirror) % period;
  return minimum(phase, period - phase) + mirror;
}

std::vector<GridTap> grid_taps(const AnyTensor& coordinates, std::int64_t length, const GridSampleOptions& options) {
  const auto size = static_cast<double>(length);
  AnyTensor positions = options.align_corners ? (coordinates + 1) / 2 * (size - 1) : ((coordinates + 1) * size - 1) / 2;
  // Three entries outside nothing changes any more, and from there an infinity would make the weights NaN.
  if (options.padding != GridPadding::reflection) positions = clamp(positions, -3, size + 2);

  std::vector<GridTap> taps;
  const auto add = [&](const AnyTensor& entries, const AnyTensor& weight) {
    const bool reflects = options.padding == GridPadding::reflection;
    const AnyTensor wanted =
        (reflects ? reflected_entries(entries, size, options.align_corners) : entries).to(DType::i64);
    const AnyTensor index = clamp(wanted, 0, length - 1);
    taps.push_back({index, weight, (index == wanted) | (options.padding != GridPadding::zeros)});
  };
  if (options.mode == Interpolation::nearest) {
    add(round(positions.detach()), positions * 0 + 1);  // The weight is NaN where the position is.
    return taps;
  }
  const int reach = options.mode == Interpolation::linear ? 1 : 2;
  const AnyTensor before = floor(positions.detach());
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const AnyTensor distance = offset > 0 ? offset - (positions - before) : (positions - before) - offset;
    add(before + offset, reach == 1 ? 1 - distance : cubic_filter(distance, -0.75));
  }
  return taps;
}

/// The sum over all choices of one tap for each of `axes`, whose indices are into the last axis of `entries`. Integers
/// and booleans come with one tap, and are copied.
AnyTensor sum_of_grid_taps(const AnyTensor& entries, std::span<const std::vector<GridTap>> axes,
                           const GridTap* so_far = nullptr) {
  AnyTensor total;
  for (GridTap tap : axes[0]) {
    if (so_far != nullptr)
      tap = {so_far->index + tap.index, so_far->weight * tap.weight, so_far->is_read & tap.is_read};
    AnyTensor term;
    if (axes.size() > 1) {
      term = sum_of_grid_taps(entries, axes.subspan(1), &tap).eval();
    } else {
      const AnyTensor read = take_along_axis(entries, 2, tap.index);
      term = where(tap.is_read, read, zeros_like(read));
      if (entries.kind() == Float || entries.kind() == Complex) term = term * tap.weight;
    }
    total = total.has_value() ? total + term : term;
  }
  return total;
}

/// For any number of axes.
AnyTensor sampled_by_taps(const AnyTensor& x, const AnyTensor& grid, const GridSampleOptions& options) {
  const AnyTensor points = grid.flatten(1, -2).unsqueeze(1);
  std::vector<std::vector<GridTap>> axes;
  // The first coordinate is along the last axis.
  for (std::int64_t k = 0, stride = 1; k < grid.dim(-1); stride *= x.dim(-1 - k), ++k) {
    axes.push_back(grid_taps(points.narrow(3, k, 1).squeeze(3), x.dim(-1 - k), options));
    for (GridTap& tap : axes.back()) tap.index = tap.index * stride;
  }
  Shape shape = {x.dim(0), x.dim(1)};
  for (int axis = 1; axis < grid.rank() - 1; ++axis) shape.push_back(grid.dim(axis));
  return sum_of_grid_taps(x.flatten(2), axes).reshape(shape);
}

Outputs run_grid_sample(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor grid = at_least_f32(c[1]);
  if (x.rank() < 3 || grid.rank() != x.rank() || grid.dim(0) != x.dim(0) || grid.dim(-1) != x.rank() - 2) {
    fail<ShapeError>("X is {} and the grid is {}: they must be [batch, channels, n axes] and [batch, n axes, n]",
                     x.shape(), grid.shape());
  }
  if (x.flatten(2).dim(2) == 0) fail<ShapeError>("X is {}, and has no pixels", x.shape());
  const GridSampleOptions options = grid_sample_options(c.attributes);
  const bool is_copied = x.kind() != Float && options.mode == Interpolation::nearest;
  const bool is_wide_integer = x.kind() == Int && iinfo(x.dtype()).bits > 16;
  const AnyTensor input = is_copied || x.kind() == Complex ? x : is_wide_integer ? x.to(DType::f64) : at_least_f32(x);
  // ONNX rounds a position before it reflects it, and Kiln afterwards. That matters halfway between two pixels.
  const bool ties_differ = options.mode == Interpolation::nearest && options.padding == GridPadding::reflection;
  const bool has_kernel = x.rank() == 4 && input.kind() == Float && !ties_differ;
  return with_dtype(has_kernel ? grid_sample(input, grid, options) : sampled_by_taps(input, grid, options),
                    result_dtype_for(x));
}

Outputs run_affine_grid(const Call& c) {
  const AnyTensor theta = at_least_f32(c[0]);
  const Shape size = c.integers(1);
  const int axes = size.rank() - 2;
  if ((axes != 2 && axes != 3) || theta.shape() != Shape{size[0], axes, axes + 1}) {
    fail<ShapeError>("theta is {} and the size is {}: they must be [N, 2, 3] and [N, C, H, W], or the same in 3D",
                     theta.shape(), size);
  }
  // Each column of theta is [batch, 1, 1, axes], or has one more 1.
  Shape column = {size[0]};
  while (column.rank() <= axes) column.push_back(1);
  column.push_back(axes);
  const auto column_at = [&](int k) { return theta.narrow(2, k, 1).reshape(column); };

  const bool align_corners = c.attributes.flag("align_corners");
  AnyTensor grid = column_at(axes);
  for (int k = 0; k < axes; ++k) {
    const std::int64_t length = size[-1 - k];
    if (length < 0) fail<ShapeError>("the size {} is negative", size);
    const AnyTensor offsets = 2 * arange(length, c.options(DType::i64)) - (length - 1);
    AnyTensor coordinates = offsets.to(theta.dtype()) / (align_corners && length > 1 ? length - 1 : length);
    while (coordinates.rank() < k + 2) coordinates = coordinates.unsqueeze(1);
    grid = grid + column_at(k) * coordinates;
  }
  return with_dtype(grid, result_dtype_for(c[0]));
}

constexpr Operator grid_table[] = {
    {.type = "GridSample",
     .since = 16,
     .run = run_grid_sample,
     .attributes = "align_corners mode padding_mode",
     .refusal = grid_sample_refusal},
    {"AffineGrid", 20, run_affine_grid, "align_corners", {1}},
};

}  // namespace

Family grid_operators() { return grid_table; }

}  // namespace kiln::onnx
