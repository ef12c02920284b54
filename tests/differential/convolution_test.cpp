// The convolutions against libtorch.
#include "kiln/convolution.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

using Sizes = at::IntArrayRef;

// Zero times an infinity is zero in Kiln's convolutions, and may be NaN in libtorch's. So no factor is zero, and where
// there is padding the weights are finite.
// clang-format off
const Table convolution_lines("Convolution", {
  {"conv1d", {values(2, 3, n + 2).nonzero(), values(7, 3, 3).nonzero(), values(7)}, FLOAT(conv1d(a, b, c)), ATEN(at::conv1d(a, b, c))},
  {"conv1d_options", {values(2, 4, n + 6).nonzero(), values(6, 2, 3).nonzero().finite()}, FLOAT(conv1d(a, b, {.stride = 3, .padding = 2, .dilation = 2, .groups = 2})), ATEN(at::conv1d(a, b, {}, 3, 2, 2, 2))},
  {"conv1d_same", {values(2, 3, n + 1).nonzero(), values(5, 3, 4).nonzero().finite()}, FLOAT(conv1d(a, b, {.dilation = 3, .same = true})), ATEN(at::conv1d(a, b, {}, 1, "same", 3))},
  {"conv2d", {values(n, 3, 6, 7).nonzero(), values(8, 3, 3, 2).nonzero(), values(8)}, FLOAT(conv2d(a, b, c)), ATEN(at::conv2d(a, b, c))},
  {"conv2d_unbatched", {values(3, n + 2, 7).nonzero(), values(2, 3, 3, 3).nonzero(), values(2)}, FLOAT(conv2d(a, b, c)), ATEN(at::conv2d(a, b, c))},
  {"conv2d_options", {values(2, 10, n + 4, 9).nonzero(), values(12, 5, 3, 2).nonzero().finite()}, FLOAT(conv2d(a, b, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {2, 1}, .groups = 2})), ATEN(at::conv2d(a, b, {}, Sizes{2, 3}, Sizes{1, 2}, Sizes{2, 1}, 2))},
  {"conv2d_depthwise", {values(2, 4, 5, n + 3).nonzero(), values(8, 1, 3, 3).nonzero(), values(8)}, FLOAT(conv2d(a, b, c, {.stride = 2, .groups = 4})), ATEN(at::conv2d(a, b, c, 2, Sizes{0, 0}, 1, 4))},
  {"conv2d_pointwise", {values(2, 6, n + 1, 5).nonzero(), values(9, 6, 1, 1).nonzero(), values(9)}, FLOAT(conv2d(a, b, c)), ATEN(at::conv2d(a, b, c))},
  {"conv3d", {values(2, 2, 4, 3, n + 2).nonzero(), values(5, 2, 2, 3, 2).nonzero().finite(), values(5)}, FLOAT(conv3d(a, b, c, {.stride = {2, 1, 1}, .padding = 1})), ATEN(at::conv3d(a, b, c, Sizes{2, 1, 1}, 1))},
  {"conv_transpose1d", {values(2, 3, n + 1).nonzero(), values(3, 6, 4).nonzero(), values(6)}, FLOAT(conv_transpose1d(a, b, c, {.stride = 2})), ATEN(at::conv_transpose1d(a, b, c, 2))},
  {"conv_transpose2d", {values(n, 4, 3, 5).nonzero(), values(4, 3, 3, 2).nonzero()}, FLOAT(conv_transpose2d(a, b, {.stride = {2, 3}, .padding = 1, .output_padding = {1, 2}, .dilation = {1, 2}, .groups = 2})), ATEN(at::conv_transpose2d(a, b, {}, {2, 3}, 1, {1, 2}, 2, {1, 2}))},
  {"conv_transpose2d_dilated", {values(2, 3, n + 1).nonzero(), values(2, 5, 2, 2).nonzero()}, FLOAT(conv_transpose2d(a, b, {.output_padding = 2, .dilation = 3})), ATEN(at::conv_transpose2d(a, b, {}, 1, 0, 2, 1, 3)), {.no_second_gradient = "libtorch fails where the output padding exceeds the stride"}},
  {"conv_transpose3d", {values(1, 2, 2, n + 1, 3).nonzero(), values(2, 5, 2, 2, 3).nonzero(), values(5)}, FLOAT(conv_transpose3d(a, b, c, {.stride = 2})), ATEN(at::conv_transpose3d(a, b, c, 2))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
