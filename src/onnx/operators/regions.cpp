// Pooling over regions of interest.
#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

void check_region_inputs(const AnyTensor& x, const AnyTensor& regions, std::int64_t columns) {
  if (x.rank() != 4 || x.dim(2) == 0 || x.dim(3) == 0 || regions.rank() != 2 || regions.dim(1) != columns) {
    fail<ShapeError>(
        "X is {} and rois is {}: they must be [batch, channels, height, width] with pixels, and [count, {}]", x.shape(),
        regions.shape(), columns);
  }
}

struct RoiAlignSettings {
  explicit RoiAlignSettings(const Node& node)
      : height(node.attributes.integer("output_height", 1)),
        width(node.attributes.integer("output_width", 1)),
        samples(node.attributes.integer("sampling_ratio", 0)),
        takes_maximum(node.attributes.choice<bool>("mode", "avg", {{"avg", false}, {"max", true}})),
        is_half_pixel(node.attributes.choice<bool>("coordinate_transformation_mode",
                                                   node.opset < 16 ? "output_half_pixel" : "half_pixel",
                                                   {{"half_pixel", true}, {"output_half_pixel", false}})) {
    if (height < 1 || width < 1) fail<ValueError>("the output size {} x {} is not positive", height, width);
  }

  std::int64_t height;
  std::int64_t width;
  std::int64_t samples;
  bool takes_maximum;
  bool is_half_pixel;
};

std::string roi_align_refusal(const Node& node) {
  return RoiAlignSettings(node).samples < 0 ? "a negative sampling_ratio" : "";
}

/// The pixels that the bins of regions read along one axis. Both are [regions, bins, 2 * samples].
struct BinTaps {
  AnyTensor pixels;
  AnyTensor weights;
};

/// `start` and `bin_size` have an element for each region.
BinTaps bin_taps(const AnyTensor& start, const AnyTensor& bin_size, std::int64_t bins, std::int64_t samples,
                 std::int64_t size) {
  const auto numbers = [&](std::int64_t count) {
    return AnyTensor(arange(count, {.dtype = DType::i64, .device = start.device()})).to(start.dtype());
  };
  const AnyTensor step = bin_size.reshape({-1, 1, 1});
  const AnyTensor positions =
      start.reshape({-1, 1, 1}) + numbers(bins).unsqueeze(1) * step + (numbers(samples) + 0.5) * step / samples;
  const AnyTensor is_outside = (positions < -1) | (positions > size);
  const AnyTensor inside = clamp(positions, 0, size - 1);
  const AnyTensor before = floor(inside.detach());
  const AnyTensor fraction = inside - before;
  const AnyTensor first = before.to(DType::i64);
  return {minimum(cat({first, first + 1}, 2), size - 1),
          cat({where(is_outside, 0, 1 - fraction), where(is_outside, 0, fraction)}, 2)};
}

/// Pools `table`, which is [all pixels, channels], to [regions, height, width, channels]. `rows` indexes the first
/// pixels of rows.
AnyTensor pooled_bin_taps(const AnyTensor& table, const BinTaps& rows, const BinTaps& columns, bool takes_maximum) {
  // Each tap reads all channels, so the taps are gathered for a few regions at a time, which stay in cache. A gradient
  // would have the size of the whole table for each of those parts.
  const std::int64_t count = rows.pixels.dim(0);
  const std::int64_t per_region =
      element_count({rows.pixels.size() / count, columns.pixels.size() / count, table.dim(1)});
  const std::int64_t most = table.requires_grad() ? count : std::max<std::int64_t>((1 << 18) / per_region, 1);
  const std::int64_t samples = rows.pixels.dim(2) / 2 * (columns.pixels.dim(2) / 2);
  std::vector<AnyTensor> parts;
  for (std::int64_t first = 0; first < count; first += most) {
    const std::int64_t regions = std::min(most, count - first);
    const auto down = [&](const AnyTensor& taps) { return taps.narrow(0, first, regions).unsqueeze(2).unsqueeze(4); };
    const auto across = [&](const AnyTensor& taps) { return taps.narrow(0, first, regions).unsqueeze(1).unsqueeze(3); };
    const AnyTensor weights = (down(rows.weights) * across(columns.weights)).flatten(3).unsqueeze(4).eval();
    const AnyTensor terms = take(table, 0, (down(rows.pixels) + across(columns.pixels)).flatten(3)) * weights;
    // The maximum is over the four weighted pixels of each sample, and not over their sums. That is what ONNX's test
    // case and ONNX Runtime have.
    parts.push_back((takes_maximum ? max(terms, 3) : sum(terms, 3) / samples).eval());
  }
  return cat(parts, 0);
}

/// The regions that have each number of samples down and across a bin. `bin_sizes` is [regions, 2], with x first.
auto regions_by_samples(const AnyTensor& bin_sizes, std::int64_t sampling_ratio) {
  const std::vector<double> sizes = bin_sizes.to_vector<double>();
  const auto samples = [&](double size) {
    if (!(std::abs(size) < 0x1p31)) fail<ValueError>("a region has bins of size {}", size);
    return sampling_ratio > 0 ? sampling_ratio : static_cast<std::int64_t>(std::ceil(size));
  };
  std::map<std::pair<std::int64_t, std::int64_t>, Integers> groups;
  for (std::size_t i = 0; i < sizes.size() / 2; ++i)
    groups[{samples(sizes[2 * i + 1]), samples(sizes[2 * i])}].push_back(static_cast<std::int64_t>(i));
  return groups;
}

Outputs run_roi_align(const Call& c) {
  const RoiAlignSettings settings(c.node());
  const AnyTensor x = at_least_f32(c[0]);
  check_region_inputs(x, c[1], 4);
  const std::int64_t count = c[1].dim(0);
  const Integers images = c.integers(2);
  if (std::ssize(images) != count) fail<ShapeError>("it has {} batch indices for {} regions", images.size(), count);
  for (const std::int64_t image : images) {
    if (image < 0 || image >= x.dim(0)) fail<IndexError>("image {} is not in a batch of {}", image, x.dim(0));
  }
  const DType dtype = result_dtype_for(c[0]);
  const Shape shape = {count, x.dim(1), settings.height, settings.width};
  if (element_count(shape) == 0) return zeros(shape, c.options(dtype));

  const AnyTensor corners =
      c[1].to(x.dtype()) * c.attributes.number("spatial_scale", 1) - (settings.is_half_pixel ? 0.5 : 0.0);
  const AnyTensor starts = corners.narrow(1, 0, 2);
  const AnyTensor extents = corners.narrow(1, 2, 2) - starts;
  const AnyTensor bins = host_vector(Integers{settings.width, settings.height}).to(x.dtype()).to(c.device());
  const AnyTensor bin_sizes = (settings.is_half_pixel ? extents : maximum(extents, 1)) / bins;
  const AnyTensor first_rows = host_vector(images).to(c.device()).reshape({-1, 1, 1}) * x.dim(2);
  const AnyTensor table = x.movedim(1, 3).contiguous().flatten(0, 2).eval();

  std::vector<AnyTensor> parts;
  Integers places(images.size());
  std::int64_t placed = 0;
  for (const auto& [samples, regions] : regions_by_samples(bin_sizes, settings.samples)) {
    for (const std::int64_t region : regions) places[static_cast<std::size_t>(region)] = placed++;
    if (samples.first < 1 || samples.second < 1) {
      parts.emplace_back(zeros({regions.size(), settings.height, settings.width, x.dim(1)}, c.options(x.dtype())));
      continue;
    }
    const AnyTensor chosen = host_vector(regions).to(c.device());
    const auto column = [&](const AnyTensor& pairs, int k) { return take(pairs.slice(Range{}, k), 0, chosen); };
    BinTaps rows = bin_taps(column(starts, 1), column(bin_sizes, 1), settings.height, samples.first, x.dim(2));
    rows.pixels = ((rows.pixels + take(first_rows, 0, chosen)) * x.dim(3)).eval();
    const BinTaps columns = bin_taps(column(starts, 0), column(bin_sizes, 0), settings.width, samples.second, x.dim(3));
    parts.push_back(pooled_bin_taps(table, rows, columns, settings.takes_maximum));
  }
  const AnyTensor pooled = parts.size() == 1 ? parts[0] : take(cat(parts, 0), 0, host_vector(places).to(c.device()));
  return with_dtype(pooled.movedim(3, 1), dtype);
}

/// The maxima of `bins` bins from the pixel `first` to the pixel `last` of an axis. An empty bin gives zero.
AnyTensor maxima_of_bins(const AnyTensor& x, std::int64_t axis, float first, float last, std::int64_t bins) {
  const TensorOptions on_host = {.dtype = DType::i64, .device = Device::cpu()};
  const float bin_size = std::max(last - first + 1, 1.0F) / static_cast<float>(bins);
  const AnyTensor edges = AnyTensor(arange(bins + 1, on_host)).to(DType::f32).unsqueeze(1) * bin_size;
  const AnyTensor starts = clamp((floor(edges.narrow(0, 0, bins)) + first).to(DType::i64), 0, x.dim(axis));
  const AnyTensor ends = clamp((ceil(edges.narrow(0, 1, bins)) + first).to(DType::i64), 0, x.dim(axis));
  // A bin that is shorter than the longest repeats its last pixel.
  const std::int64_t longest = std::max<std::int64_t>(max(ends - starts).item<std::int64_t>(), 1);
  const AnyTensor pixels = maximum(minimum(starts + arange(longest, on_host), ends - 1), 0);
  const AnyTensor is_empty = (ends <= starts).to(x.device());
  return where(axis == 1 ? is_empty : is_empty.squeeze(1), 0, max(take(x, axis, pixels.to(x.device())), axis + 1));
}

Outputs run_max_roi_pool(const Call& c) {
  const AnyTensor x = c[0];
  check_region_inputs(x, c[1], 5);
  const std::span<const std::int64_t> bins = c.attributes.integers("pooled_shape");
  const auto is_proper = [](std::int64_t size) { return size >= 1 && size <= (1 << 24); };
  if (bins.size() != 2 || !std::ranges::all_of(bins, is_proper))
    fail<ValueError>("pooled_shape must be two sizes from 1 to 2^24");
  const float scale = c.attributes.number("spatial_scale", 1);
  const std::vector<float> regions = c[1].to_vector<float>();
  if (regions.empty()) return zeros({0, x.dim(1), bins[0], bins[1]}, c.options(result_dtype_for(x)));

  std::vector<AnyTensor> parts;
  for (std::size_t i = 0; i < regions.size(); i += 5) {
    const float image = regions[i];
    if (!(image >= 0 && image < static_cast<float>(x.dim(0))))
      fail<IndexError>("image {} is not in a batch of {}", image, x.dim(0));
    const auto pixel = [&](std::size_t k) {
      const float position = std::round(regions[i + k] * scale);
      if (!std::isfinite(position)) fail<ValueError>("a region has a corner at {}", position);
      return position;
    };
    const AnyTensor rows = maxima_of_bins(x.slice(static_cast<std::int64_t>(image)), 1, pixel(2), pixel(4), bins[0]);
    parts.push_back(maxima_of_bins(rows, 2, pixel(1), pixel(3), bins[1]).eval());
  }
  return stack(parts, 0);
}

constexpr Operator region_table[] = {
    {.type = "RoiAlign",
     .since = 10,
     .run = run_roi_align,
     .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
     .settings = {2},
     .statistics = {1},
     .refusal = roi_align_refusal},
    {"MaxRoiPool", 1, run_max_roi_pool, "pooled_shape spatial_scale", {1}},
};

}  // namespace

Family region_operators() { return region_table; }

}  // namespace kiln::onnx
