// Resize and Upsample: their settings and the size of their result.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kiln/creation.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/resize_sampling.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

ResizeMethod resize_method(const Node& node) {
  using enum ResizeMethod::Filter;
  using enum ResizeMethod::Coordinates;
  using enum ResizeMethod::Rounding;
  const Attributes& attributes = node.attributes;
  ResizeMethod method = {
      attributes.choice<ResizeMethod::Filter>("mode", "nearest",
                                              {{"nearest", nearest}, {"linear", linear}, {"cubic", cubic}}),
      attributes.choice<ResizeMethod::Coordinates>("coordinate_transformation_mode", "half_pixel",
                                                   {{"half_pixel", half_pixel},
                                                    {"half_pixel_symmetric", half_pixel_symmetric},
                                                    {"pytorch_half_pixel", pytorch_half_pixel},
                                                    {"align_corners", align_corners},
                                                    {"asymmetric", asymmetric},
                                                    {"tf_half_pixel_for_nn", tf_half_pixel_for_nn},
                                                    {"tf_crop_and_resize", tf_crop_and_resize}}),
      attributes.choice<ResizeMethod::Rounding>(
          "nearest_mode", "round_prefer_floor",
          {{"round_prefer_floor", half_down}, {"round_prefer_ceil", half_up}, {"floor", down}, {"ceil", up}}),
      attributes.number("cubic_coeff_a", -0.75F),
      attributes.flag("exclude_outside"),
      attributes.flag("antialias"),
      attributes.number("extrapolation_value", 0)};
  if (node.opset < 11 || node.type == "Upsample") {
    method.coordinates = asymmetric;
    method.rounding = by_scale;
  }
  return method;
}

enum class AspectPolicy : std::uint8_t { stretch, not_larger, not_smaller };

AspectPolicy aspect_policy(const Attributes& attributes) {
  using enum AspectPolicy;
  return attributes.choice<AspectPolicy>(
      "keep_aspect_ratio_policy", "stretch",
      {{"stretch", stretch}, {"not_larger", not_larger}, {"not_smaller", not_smaller}});
}

std::string resize_refusal(const Node& node) {
  resize_method(node);
  aspect_policy(node.attributes);
  return {};
}

std::int64_t resized_length(double length) {
  if (!(length < 0x1p52)) fail<ShapeError>("an axis would have the size {}", length);
  return static_cast<std::int64_t>(length);
}

/// The sizes and scales of a resize, for all axes of its input.
class ResizePlan {
 public:
  ResizePlan(const Shape& shape, std::span<const std::int64_t> listed) {
    for (const std::int64_t size : shape) axes_.push_back({size, size});
    for (const std::int64_t axis : listed) {
      const auto index = static_cast<std::size_t>(checked_axis(axis, shape.rank()));
      if (std::ranges::count(listed_, index) > 0) fail<ValueError>("axis {} is listed twice", axis);
      listed_.push_back(index);
    }
    for (std::size_t axis = 0; listed.empty() && axis < shape.size(); ++axis) listed_.push_back(axis);
  }

  /// The region of a crop has no part in the size. The specification's formula has it, but ONNX's shape inference and
  /// its reference implementation do not.
  void set_scales(std::span<const double> scales) {
    check_count("scales", scales.size(), 1);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      if (!(scales[i] > 0)) fail<ValueError>("the scale {} is not positive", scales[i]);
      AxisResize& along = axes_[listed_[i]];
      // The product is rounded to a float as the scale was, so that 10 * 0.7 is 7.
      const double length = static_cast<double>(along.from) * scales[i];
      along.to = resized_length(length < 0x1p20 ? static_cast<float>(length) : length);
      along.new_pixels = scales[i];
      along.is_by_factor = true;
    }
  }

  void set_sizes(std::span<const std::int64_t> sizes, AspectPolicy policy) {
    check_count("sizes", sizes.size(), 1);
    const AxisResize* deciding = nullptr;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      AxisResize& along = axes_[listed_[i]];
      if (sizes[i] < 0 || (along.from == 0 && sizes[i] > 0))
        fail<ShapeError>("an axis of size {} cannot be resized to {}", along.from, sizes[i]);
      if (along.from == 0) continue;
      along.new_pixels = static_cast<double>(sizes[i]);
      along.old_pixels = static_cast<double>(along.from);
      along.to = resized_length(along.new_pixels);
      if (deciding == nullptr || (along.scale() < deciding->scale()) == (policy == AspectPolicy::not_larger))
        deciding = &along;
    }
    if (policy == AspectPolicy::stretch || deciding == nullptr) return;
    for (const std::size_t axis : listed_) {
      AxisResize& along = axes_[axis];
      along.new_pixels = deciding->new_pixels;
      along.old_pixels = deciding->old_pixels;
      along.to = resized_length(static_cast<double>(along.from) * along.new_pixels / along.old_pixels + 0.5);
    }
  }

  void set_region(std::span<const double> region) {
    check_count("roi", region.size(), 2);
    if (!std::ranges::all_of(region, [](double bound) { return std::abs(bound) < 0x1p128; }))
      fail<ValueError>("roi must be finite");
    for (std::size_t i = 0; i < listed_.size(); ++i) {
      axes_[listed_[i]].start = region[i];
      axes_[listed_[i]].end = region[listed_.size() + i];
    }
  }

  AnyTensor apply(const AnyTensor& x, const ResizeMethod& method) const {
    Shape shape;
    for (const AxisResize& along : axes_) shape.push_back(along.to);
    if (element_count(shape) > 0) return resized(x, axes_, method);
    return AnyTensor(zeros(shape, {.dtype = DType::f32, .device = x.device()})).to(result_dtype_for(x));
  }

 private:
  void check_count(const char* name, std::size_t count, std::size_t per_axis) const {
    if (count != per_axis * listed_.size())
      fail<ShapeError>("{} has {} elements, and needs {}", name, count, per_axis * listed_.size());
  }

  std::vector<AxisResize> axes_;
  /// The axes that the node's lists are about.
  std::vector<std::size_t> listed_;
};

Outputs run_resize(const Call& c) {
  const AnyTensor x = c[0];
  const ResizeMethod method = resize_method(c.node());
  ResizePlan plan(x.shape(), c.attributes.integers("axes"));
  // An empty tensor stands for an input that is left out.
  const std::vector<double> scales = c.has(2) ? c.numbers(2) : std::vector<double>();
  const Integers sizes = c.has(3) ? c.integers(3) : Integers();
  if (x.rank() > 0 && scales.empty() == sizes.empty()) fail<ValueError>("it needs either scales or sizes");
  if (sizes.empty()) {
    plan.set_scales(scales);
  } else {
    plan.set_sizes(sizes, aspect_policy(c.attributes));
  }
  if (method.coordinates == ResizeMethod::Coordinates::tf_crop_and_resize) plan.set_region(c.numbers(1));
  return plan.apply(x, method);
}

/// Also Resize before opset 11.
Outputs run_upsample(const Call& c) {
  ResizePlan plan(c[0].shape(), {});
  const std::span<const float> scales = c.attributes.numbers("scales");
  plan.set_scales(c.attributes.has("scales") ? std::vector<double>(scales.begin(), scales.end()) : c.numbers(1));
  return plan.apply(c[0], resize_method(c.node()));
}

constexpr Operator resampling_table[] = {
    {.type = "Upsample",
     .since = 7,
     .run = run_upsample,
     .attributes = "mode scales",
     .settings = {1},
     .refusal = resize_refusal},
    {.type = "Resize",
     .since = 10,
     .run = run_upsample,
     .attributes = "mode",
     .settings = {1},
     .refusal = resize_refusal},
    {.type = "Resize",
     .since = 11,
     .run = run_resize,
     .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
                   "keep_aspect_ratio_policy mode nearest_mode",
     .settings = {1, 2, 3},
     .refusal = resize_refusal},
};

}  // namespace

Family resampling_operators() { return resampling_table; }

}  // namespace kiln::onnx
