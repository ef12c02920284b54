// Pooling and folding against libtorch.
#include "kiln/pooling.h"

#include "differential/harness.h"
#include "kiln/folding.h"

namespace kiln::differential {
namespace {

constexpr const char* first_nan =
    "of several NaN in a window Kiln chooses the first, as argmax does, and libtorch the last";

// clang-format off
const Table pooling_lines("Pooling", {
  {"max_pool1d", {values(2, 3, n + 3).ties()}, FLOAT(max_pool1d_with_indices(a, 3, {.stride = 2, .padding = 1})), ATEN(at::max_pool1d_with_indices(a, 3, 2, 1)), {.exact = true, .no_specials = first_nan}},
  {"max_pool2d", {values(n, 3, 6, 7)}, FLOAT(max_pool2d(a, 2)), ATEN(at::max_pool2d(a, 2)), {.exact = true, .no_special_gradients = first_nan}},
  {"max_pool2d_options", {values(3, n + 5, 8).ties()}, FLOAT(max_pool2d_with_indices(a, {3, 2}, {.stride = {2, 3}, .padding = 1, .dilation = 2, .ceil_mode = true})), ATEN(at::max_pool2d_with_indices(a, {3, 2}, {2, 3}, 1, 2, true)), {.exact = true, .no_specials = first_nan}},
  {"max_pool2d_of_integers", {values(2, 3, n + 3, 5)}, INTEGER(max_pool2d(a, 3, {.stride = 1, .padding = 1})), ATEN(at::max_pool2d(a, 3, 1, 1)), {.dtypes = {DType::i64, DType::i32, DType::u8}}},
  {"avg_pool1d", {values(2, 3, n + 3)}, FLOAT(avg_pool1d(a, 3, {.stride = 2, .padding = 1})), ATEN(at::avg_pool1d(a, 3, 2, 1))},
  {"avg_pool2d", {values(n, 3, 6, 7)}, FLOAT(avg_pool2d(a, 2)), ATEN(at::avg_pool2d(a, 2))},
  {"avg_pool2d_wide", {values(2, 2 * n + 2, 24)}, FLOAT(avg_pool2d(a, {2, 8})), ATEN(at::avg_pool2d(a, {2, 8}))},
  {"avg_pool2d_ceil", {values(2, 2, n + 3, 8)}, FLOAT(avg_pool2d(a, 3, {.stride = 2, .padding = 1, .ceil_mode = true})), ATEN(at::avg_pool2d(a, 3, 2, 1, true))},
  {"avg_pool2d_without_padding", {values(2, 2, n + 3, 8)}, FLOAT(avg_pool2d(a, {2, 4}, {.stride = 3, .padding = {1, 2}, .ceil_mode = true, .count_include_pad = false})), ATEN(at::avg_pool2d(a, {2, 4}, 3, {1, 2}, true, false))},
  {"avg_pool2d_divisor", {values(2, n + 2, 5)}, FLOAT(avg_pool2d(a, 2, {.divisor = 3})), ATEN(at::avg_pool2d(a, 2, {}, 0, false, true, 3))},
  {"adaptive_max_pool1d", {values(2, 3, n + 1).ties()}, FLOAT(adaptive_max_pool1d_with_indices(a, 4)), ATEN(at::adaptive_max_pool1d(a, 4)), {.exact = true, .no_specials = first_nan}},
  {"adaptive_max_pool2d", {values(n, 2, 7, 6).ties()}, FLOAT(adaptive_max_pool2d_with_indices(a, {3, 4}), adaptive_max_pool2d_with_indices(a, {7, 2}), adaptive_max_pool2d_with_indices(a, 1)), ATEN(at::adaptive_max_pool2d(a, {3, 4}), at::adaptive_max_pool2d(a, {7, 2}), at::adaptive_max_pool2d(a, {1, 1})), {.exact = true, .no_specials = first_nan}},
  {"adaptive_avg_pool1d", {values(2, 3, n + 1)}, FLOAT(adaptive_avg_pool1d(a, 4)), ATEN(at::adaptive_avg_pool1d(a, 4))},
  {"adaptive_avg_pool2d", {values(n, 2, 7, 6)}, FLOAT(adaptive_avg_pool2d(a, {3, 8}), adaptive_avg_pool2d(a, {7, 2}), adaptive_avg_pool2d(a, 1)), ATEN(at::adaptive_avg_pool2d(a, {3, 8}), at::adaptive_avg_pool2d(a, {7, 2}), at::adaptive_avg_pool2d(a, {1, 1}))},
  {"max_pool3d", {values(n, 2, 4, 5, 6)}, FLOAT(max_pool3d(a, 2), max_pool3d(a, {1, 3, 3})), ATEN(at::max_pool3d(a, 2), at::max_pool3d(a, {1, 3, 3})), {.exact = true, .no_special_gradients = first_nan}},
  {"max_pool3d_options", {values(2, n + 5, 4, 8).ties()}, FLOAT(max_pool3d_with_indices(a, {3, 2, 3}, {.stride = {2, 1, 3}, .padding = 1, .dilation = {2, 1, 2}, .ceil_mode = true})), ATEN(at::max_pool3d_with_indices(a, {3, 2, 3}, {2, 1, 3}, 1, {2, 1, 2}, true)), {.exact = true, .no_specials = first_nan}},
  {"avg_pool3d", {values(n, 2, 4, 5, 6)}, FLOAT(avg_pool3d(a, 2), avg_pool3d(a, {2, 1, 2}), avg_pool3d(a, 3, {.divisor = 5})), ATEN(at::avg_pool3d(a, 2), at::avg_pool3d(a, {2, 1, 2}), at::avg_pool3d(a, 3, {}, 0, false, true, 5))},
  {"avg_pool3d_options", {values(2, n + 3, 4, 8)}, FLOAT(avg_pool3d(a, 3, {.stride = 2, .padding = 1, .ceil_mode = true}), avg_pool3d(a, {3, 2, 4}, {.stride = {1, 2, 3}, .padding = 1, .count_include_pad = false})), ATEN(at::avg_pool3d(a, 3, 2, 1, true), at::avg_pool3d(a, {3, 2, 4}, {1, 2, 3}, 1, false, false))},
  {"adaptive_max_pool3d", {values(n, 2, 5, 4, 6).ties()}, FLOAT(adaptive_max_pool3d_with_indices(a, {3, 2, 4}), adaptive_max_pool3d_with_indices(a, {1, 2, 3}), adaptive_max_pool3d_with_indices(a, 1)), ATEN(at::adaptive_max_pool3d(a, {3, 2, 4}), at::adaptive_max_pool3d(a, {1, 2, 3}), at::adaptive_max_pool3d(a, {1, 1, 1})), {.exact = true, .no_specials = first_nan}},
  {"adaptive_avg_pool3d", {values(n, 2, 5, 4, 6)}, FLOAT(adaptive_avg_pool3d(a, {3, 5, 4}), adaptive_avg_pool3d(a, {1, 2, 3}), adaptive_avg_pool3d(a, 1)), ATEN(at::adaptive_avg_pool3d(a, {3, 5, 4}), at::adaptive_avg_pool3d(a, {1, 2, 3}), at::adaptive_avg_pool3d(a, {1, 1, 1}))},
  {"unfold", {values(n, 2, 5, 6)}, FLOAT(unfold(a, {2, 3})), ATEN(at::im2col(a, {2, 3}, {1, 1}, {0, 0}, {1, 1})), {.exact = true}},
  {"unfold_options", {values(2, n + 3, 7)}, FLOAT(unfold(a, {3, 2}, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {1, 2}})), ATEN(at::im2col(a, {3, 2}, {1, 2}, {1, 2}, {2, 3})), {.exact = true}},
  {"fold", {values(n, 12, 16)}, FLOAT(fold(a, {5, 6}, {2, 3})), ATEN(at::col2im(a, {5, 6}, {2, 3}, {1, 1}, {0, 0}, {1, 1}))},
  {"fold_options", {values(6 * n, 9)}, FLOAT(fold(a, {5, 7}, {3, 2}, {.stride = {2, 3}, .padding = {1, 2}, .dilation = {1, 2}})), ATEN(at::col2im(a, {5, 7}, {3, 2}, {1, 2}, {1, 2}, {2, 3}))},
  {"overlap_add", {values(2, n + 1, 3, 5)}, FLOAT(overlap_add(a, 1, 2)), ATEN(at::unfold_backward(a, {2, 2 * a.size(1) + 3, 3}, 1, 5, 2))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
