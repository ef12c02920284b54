// The vision operations against libtorch.
#include "kiln/vision.h"

#include "differential/harness.h"
#include "kiln/arithmetic.h"

namespace kiln::differential {
namespace {

using enum Interpolation;
using GridPadding::border;
using GridPadding::reflection;

// libtorch finds the nearest pixel in floats, and may miss it where a position is a whole number, as for pixel 41 of 82
// from 2. In these lines that happens only at 0 and for a factor of 2, which floats get right.
const Options picks_pixels = {.exact = true};
const Options blends_pixels = {.no_specials = "libtorch makes NaN of a weight of zero times an infinity"};

Input sampled_images() { return values(2, 3, 4, 8); }

/// Points on all sides of the image too.
Input sampling_grid() { return values(2, n, 3, 2).within(-2.5, 2.5).finite(); }

/// With offsets of zero, which make it a plain convolution.
Tensor<4> undeformed(const Tensor<dynamic>& x, const Tensor<dynamic>& weight, const Tensor<dynamic>& bias) {
  const Tensor<4> offset = zeros({x.dim(0), 24, (x.dim(2) - 1) / 2 + 1, x.dim(3) - 2}, {DType::bf16});
  return deform_conv2d(x, offset.to(bias.dtype() == DType::qfloat ? DType::f32 : bias.dtype()), weight, bias,
                       {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 2}, .groups = 2, .offset_groups = 2});
}

// clang-format off
const Table vision_lines("Vision", {
  {"nearest", {values(n, 2, 5, 7)}, FLOAT(interpolate(a, {.size = {12, 3}})), ATEN(at::upsample_nearest2d(a, {12, 3})), picks_pixels},
  {"nearest_by_factor", {values(1, 2, 5, n + 1)}, FLOAT(interpolate(a, {.scale_factor = {0.75, 2}})), ATEN(at::upsample_nearest2d(a, std::nullopt, {{0.75, 2.0}})), picks_pixels},
  {"nearest_same_size", {values(n, 2, 3, 3)}, ANY_KIND(interpolate(a, {.size = 3})), ATEN(a.clone()), picks_pixels},
  {"nearest_exact", {values(2, n, 5, 7)}, FLOAT(interpolate(a, {.size = {12, 3}, .mode = nearest_exact})), ATEN(at::_upsample_nearest_exact2d(a, {12, 3})), picks_pixels},
  {"linear", {values(2, 2, n + 1)}, FLOAT(interpolate(a.as<3>(), {.scale_factor = 2.5, .mode = Interpolation::linear})), ATEN(at::upsample_linear1d(a, std::nullopt, false, {{2.5}})), blends_pixels},
  {"bilinear", {values(n, 2, 5, 7)}, FLOAT(interpolate(a, {.size = {12, 3}, .mode = bilinear})), ATEN(at::upsample_bilinear2d(a, {12, 3}, false)), blends_pixels},
  {"bilinear_aligned", {values(1, 2, 2 * n + 1, 7)}, FLOAT(interpolate(a, {.size = {6, 16}, .mode = bilinear, .align_corners = true})), ATEN(at::upsample_bilinear2d(a, {6, 16}, true)), blends_pixels},
  {"bilinear_to_one_pixel", {values(n, 2, 4, 5)}, FLOAT(interpolate(a, {.size = 1, .mode = bilinear, .align_corners = true})), ATEN(at::upsample_bilinear2d(a, {1, 1}, true)), blends_pixels},
  {"trilinear", {values(1, n, 3, 4, 5)}, FLOAT(interpolate(a.as<5>(), {.size = {5, 2, 7}, .mode = Interpolation::linear})), ATEN(at::upsample_trilinear3d(a, {5, 2, 7}, false)), blends_pixels},
  {"bicubic", {values(n, 2, 5, 7)}, FLOAT(interpolate(a, {.scale_factor = {1.7, 0.6}, .mode = bicubic})), ATEN(at::upsample_bicubic2d(a, std::nullopt, false, {{1.7, 0.6}})), blends_pixels},
  {"bicubic_aligned", {values(1, 2, 2 * n + 1, 2)}, FLOAT(interpolate(a, {.size = {6, 9}, .mode = bicubic, .align_corners = true})), ATEN(at::upsample_bicubic2d(a, {6, 9}, true)), blends_pixels},
  {"bilinear_antialiased", {values(1, 2, 5, n + 1)}, FLOAT(interpolate(a, {.size = {8, 3}, .mode = bilinear, .antialias = true})), ATEN(at::_upsample_bilinear2d_aa(a, {8, 3}, false)), blends_pixels},
  {"bicubic_antialiased", {values(n, 2, 17, 6)}, FLOAT(interpolate(a, {.scale_factor = {0.3, 1.7}, .mode = bicubic, .antialias = true})), ATEN(at::_upsample_bicubic2d_aa(a, std::nullopt, false, {{0.3, 1.7}})), blends_pixels},
  {"antialiased_aligned", {values(n, 1, 17, 6)}, FLOAT(interpolate(a, {.size = {4, 9}, .mode = bilinear, .align_corners = true, .antialias = true})), ATEN(at::_upsample_bilinear2d_aa(a, {4, 9}, true)), blends_pixels},

  {"grid_bilinear", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b)), ATEN(at::grid_sampler_2d(a, b, 0, 0, false)), blends_pixels},
  {"grid_bilinear_border", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {bilinear, border, true})), ATEN(at::grid_sampler_2d(a, b, 0, 1, true)), blends_pixels},
  {"grid_bilinear_reflection", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {bilinear, reflection}), grid_sample(a, b, {bilinear, reflection, true})), ATEN(at::grid_sampler_2d(a, b, 0, 2, false), at::grid_sampler_2d(a, b, 0, 2, true)), blends_pixels},
  {"grid_nearest", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {nearest}), grid_sample(a, b, {nearest, reflection, true})), ATEN(at::grid_sampler_2d(a, b, 1, 0, false), at::grid_sampler_2d(a, b, 1, 2, true))},
  {"grid_bicubic", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {bicubic, GridPadding::zeros, true})), ATEN(at::grid_sampler_2d(a, b, 2, 0, true)), blends_pixels},
  {"grid_bicubic_border", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {bicubic, border})), ATEN(at::grid_sampler_2d(a, b, 2, 1, false)), blends_pixels},
  {"grid_bicubic_reflection", {sampled_images(), sampling_grid()}, FLOAT(grid_sample(a, b, {bicubic, reflection}), grid_sample(a, b, {bicubic, reflection, true})), ATEN(at::grid_sampler_2d(a, b, 2, 2, false), at::grid_sampler_2d(a, b, 2, 2, true)), blends_pixels},
  {"grid_one_pixel", {values(2, 2, 1, 1), sampling_grid()}, FLOAT(grid_sample(a, b, {bicubic, reflection, true}), grid_sample(a, b)), ATEN(at::grid_sampler_2d(a, b, 2, 2, true), at::grid_sampler_2d(a, b, 0, 0, false)), blends_pixels},
  {"grid_many_channels", {values(2, n + 1, 4, 4), values(2, 3, 3, 2).within(-1.2, 1.2).finite()}, FLOAT(grid_sample(a, b)), ATEN(at::grid_sampler_2d(a, b, 0, 0, false)), blends_pixels},

  {"deform_conv2d_unmoved", {values(n, 4, 5, 6), values(6, 2, 3, 2), values(6)}, FLOAT(undeformed(a, b, c)), ATEN(at::conv2d(a, b, c, {2, 1}, {1, 0}, {1, 2}, 2)), blends_pixels},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
