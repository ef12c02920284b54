// Joining, splitting and creating tensors, against libtorch.
#include "kiln/joining.h"

#include "differential/harness.h"
#include "kiln/arithmetic.h"
#include "kiln/padding.h"
#include "kiln/repetition.h"
#include "kiln/triangles.h"

namespace kiln::differential {
namespace {

const Options only_moves = {.exact = true};
const Options gives_views = {.view = true};

/// libtorch pads only the axes after a batch and a channel.
at::Tensor aten_padded(const at::Tensor& x, at::IntArrayRef amounts, const char* mode) {
  return at::pad(x.unsqueeze(0).unsqueeze(0), amounts, mode).squeeze(0).squeeze(0);
}

// clang-format off
const Table joining_lines("Joining", {
  {"cat", {values(n, 3), values(2, 3)}, ANY_KIND(cat({a, b, a})), ATEN(at::cat({a, b, a})), only_moves},
  {"cat_last_axis", {values(n, 1), values(n, 0), values(n, 20)}, ANY_KIND(cat(std::vector{a, b, c}, -1)), ATEN(at::cat({a, b, c}, -1)), only_moves},
  {"cat_pending", {values(2, n), values(2, 3)}, FLOAT(cat({-a, b * 2}, 1)), ATEN(at::cat({-a, b * 2}, 1))},
  {"cat_of_one", {values(n, 2)}, ANY_KIND(cat({a}, 1)), ATEN(at::cat({a}, 1)), only_moves},
  {"stack", {values(n, 3), values(n, 3)}, ANY_KIND(stack({a, b}), stack({a, b, a}, -1)), ATEN(at::stack({a, b}), at::stack({a, b, a}, -1)), only_moves},
  {"stack_rank_0", {values(), values()}, ANY_KIND(stack({a, b})), ATEN(at::stack({a, b})), only_moves},
  {"split", {values(n, 11)}, ANY_KIND(split(a, 2, 1)), ATEN(a.split(2, 1)), gives_views},
  {"split_sizes", {values(7, n)}, ANY_KIND(split(a, {1, 0, 2, 3, 1})), ATEN(a.split_with_sizes({1, 0, 2, 3, 1})), gives_views},
  {"chunk", {values(2, n)}, ANY_KIND(chunk(a, 4, -1)), ATEN(a.chunk(4, -1)), gives_views},
  {"unbind", {values(n, 5, 2)}, ANY_KIND(unbind(a, 1)), ATEN(a.unbind(1)), gives_views},
  {"diagonal", {values(n, 2, n + 3)}, ANY_KIND(a.diagonal(1, 0, 2), a.diagonal(-2, -1, 0), a.diagonal()), ATEN(a.diagonal(1, 0, 2), a.diagonal(-2, -1, 0), a.diagonal()), gives_views},
  {"diagonal_outside", {values(3, n)}, ANY_KIND(a.diagonal(-3), a.diagonal(4)), ATEN(a.diagonal(-3), a.diagonal(4)), gives_views},

  {"pad", {values(n, 3)}, ANY_KIND(pad(a, {{0, 1, 2}, {1, 3, 0}})), ATEN(at::constant_pad_nd(a, {3, 0, 1, 2})), only_moves},
  {"pad_value", {values(2, n)}, NUMERIC(pad(a, {{-1, 0, 2}}, {.value = 7})), ATEN(at::constant_pad_nd(a, {0, 2}, 7)), only_moves},
  {"pad_crops", {values(n + 2, 4)}, NUMERIC(pad(a, {{0, -1, -1}, {1, -3, 2}})), ATEN(at::constant_pad_nd(a, {-3, 2, -1, -1})), only_moves},
  {"pad_nothing", {values(n, 2)}, NUMERIC(pad(a, {})), ATEN(a.clone()), only_moves},
  {"pad_reflect", {values(n + 3, 4)}, FLOAT(pad(a, {{0, 2, 1}, {1, 3, 3}}, {PadMode::reflect})), ATEN(aten_padded(a, {3, 3, 2, 1}, "reflect")), only_moves},
  {"pad_reflect_crops", {values(4, n + 4)}, FLOAT(pad(a, {{0, -2, 3}, {1, 3, -2}}, {PadMode::reflect})), ATEN(aten_padded(a, {3, -2, -2, 3}, "reflect")), only_moves},
  {"pad_edge", {values(n + 1, 1, 3)}, FLOAT(pad(a, {{0, 2, 1}, {1, 1, 1}, {2, 0, 4}}, {PadMode::edge})), ATEN(aten_padded(a, {0, 4, 1, 1, 2, 1}, "replicate")), only_moves},
  {"pad_edge_crops", {values(n + 2)}, FLOAT(pad(a, {{0, -1, 3}}, {PadMode::edge})), ATEN(aten_padded(a, {-1, 3}, "replicate")), only_moves},

  {"repeat", {values(2, n, 3)}, ANY_KIND(repeat(a, 3, 1), repeat(a, 2, -1)), ATEN(a.repeat_interleave(3, 1), a.repeat_interleave(2, -1)), only_moves},
  {"repeat_flat", {values(n, 2)}, NUMERIC(repeat(a, 2), repeat(a, 1), repeat(a, 0)), ATEN(a.repeat_interleave(2), a.repeat_interleave(1), a.repeat_interleave(0)), only_moves},
  {"repeat_counts", {values(2, n, 3), indices(n).below(4)}, ANY_KIND(repeat(a, i, 1)), ATEN(a.repeat_interleave(i, 1)), only_moves},
  {"repeat_one_count", {values(n, 2), indices(1).below(4).of(DType::u8)}, FLOAT(repeat(a, i)), ATEN(a.repeat_interleave(i)), only_moves},
  {"tile", {values(n, 3)}, ANY_KIND(tile(a, {2, 3}), tile(a, {2}), tile(a, {1, 1})), ATEN(a.tile({2, 3}), a.tile({2}), a.tile({1, 1})), only_moves},
  {"tile_adds_axes", {values(n)}, NUMERIC(tile(a, {2, 1, 2}), tile(a, {0, 2})), ATEN(a.tile({2, 1, 2}), a.tile({0, 2})), only_moves},
  {"tile_rank_8", {values(2, 1, 2, 1, n, 1, 2, 1)}, FLOAT(tile(a, {2, 2, 1, 1, 2, 1, 1, 2})), ATEN(a.tile({2, 2, 1, 1, 2, 1, 1, 2})), only_moves},
  {"roll", {values(n, 3)}, ANY_KIND(roll(a, 2, 0), roll(a, -4, 1), roll(a, 3, 1)), ATEN(a.roll(2, 0), a.roll(-4, 1), a.roll(3, 1)), only_moves},
  {"roll_axes", {values(3, n)}, NUMERIC(roll(a, {1, -7, 1}, {0, 1, 0}), roll(a, 5)), ATEN(a.roll({1, -7, 1}, {0, 1, 0}), a.roll(5)), only_moves},

  {"tril", {values(2, n, n + 2)}, ANY_KIND(tril(a), tril(a, 1), tril(a, -9)), ATEN(a.tril(), a.tril(1), a.tril(-9)), only_moves},
  {"triu", {values(n, 4)}, ANY_KIND(triu(a), triu(a, -2), triu(a, 9)), ATEN(a.triu(), a.triu(-2), a.triu(9)), only_moves},
  {"diag_of_vector", {values(n)}, ANY_KIND(diag(a), diag(a, 2), diag(a, -1)), ATEN(a.diag(), a.diag(2), a.diag(-1)), only_moves},
  {"diag_of_matrix", {values(n, 5)}, ANY_KIND(diag(a), diag(a, 2), diag(a, -1)), ATEN(a.diag(), a.diag(2), a.diag(-1)), only_moves},
});

const Table creation_lines("Creation", {
  {"linspace", {values(n).constant()}, FLOAT(linspace(-0.3, 7, a.size(), {a.dtype()})), ATEN(at::linspace(-0.3, 7, a.numel(), a.options())), {.dtypes = {DType::f32, DType::f64, DType::f16, DType::bf16}}},
  {"eye", {values(n, 4).constant()}, FLOAT(eye(a.dim(0), 4, {a.dtype()})), ATEN(at::eye(a.size(0), 4, a.options())), {.exact = true, .dtypes = {DType::f32, DType::f64, DType::f16, DType::bf16}}},
  {"one_hot", {indices(n, 2).below(5).of(DType::u8)}, FLOAT(one_hot(i, 7), one_hot(i)), ATEN(at::one_hot(i, 7), at::one_hot(i))},
  {"meshgrid", {values(n), values(3), values(2)}, ANY_KIND(meshgrid({a, b, c})), ATEN(at::meshgrid({a, b, c}, "ij")), only_moves},
  {"meshgrid_xy", {values(n), values(3), values(2)}, FLOAT(meshgrid({a, b, c}, {GridIndexing::xy})), ATEN(at::meshgrid({a, b, c}, "xy")), only_moves},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
