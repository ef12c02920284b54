// Selecting and replacing by indices, ranges and masks.
#include "kiln/indexing.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

constexpr ScatterOptions by_adding = {.mode = ScatterMode::add};

// clang-format off
const Table gathering_lines("Gathering", {
  {"gather_rows", {values(3, n), indices(2, n + 2).below(n)}, ANY_KIND(gather(a, 1, i)), ATEN(at::gather(a, 1, i)), {.exact = true, .min_n = 1}},
  {"gather_columns", {values(2, 5, n), indices(2, 3, n).below(5).of(DType::i16)}, ANY_KIND(gather(a, -2, i)), ATEN(at::gather(a, -2, i)), {.exact = true}},
  {"take_rows", {values(n + 1, 20), indices(n).below(n + 1)}, ANY_KIND(take(a, 0, i)), ATEN(at::index_select(a, 0, i)), {.exact = true}},
  {"take_from_the_end", {values(n, 5), indices(2, 3).from(-5).below(5)}, ANY_KIND(take(a, 1, i)), ATEN(a.index({at::indexing::Slice(), i})), {.exact = true}},
  {"gather_nd", {values(4, 5, 17), indices(n, 2).from(-4).below(4)}, ANY_KIND(gather_nd(a, i)), ATEN(a.index({i.select(1, 0), i.select(1, 1)})), {.exact = true}},
  {"embedding", {values(7, 33), indices(n, 2).below(7).of(DType::i32)}, FLOAT(embedding(i, a)), ATEN(at::embedding(a, i)), {.exact = true}},
  {"embedding_padded", {values(7, n + 1), indices(9).below(7)}, FLOAT(embedding(i, a, {.padding_index = 2})), ATEN(at::embedding(a, i, 2)), {.exact = true}},
  {"mask_select", {values(n, 3), mask(n, 1)}, ANY_KIND(mask_select(a, m)), ATEN(at::masked_select(a, m)), {.exact = true}},
  {"nonzero", {values(2, n, 3).ties()}, ANY_KIND(nonzero(a)), ATEN(at::nonzero(a))},
});

const Table scattering_lines("Scattering", {
  {"assign", {values(3, n + 2), values(3, n + 1), indices(2, n).below(n + 2).distinct()}, ANY_KIND(scatter(a, 1, i, b)), ATEN(at::scatter(a, 1, i, b.narrow(0, 0, 2).narrow(1, 0, i.size(1)))), {.exact = true}},
  {"assign_number", {values(5, n), indices(3, n).below(5)}, NUMERIC(scatter(a, 0, i, 7)), ATEN(at::scatter(a, 0, i, 7)), {.exact = true}},
  {"add_along_rows", {values(3, 9), values(3, n), indices(3, n).below(9)}, ANY_KIND(scatter(a, 1, i, b, by_adding)), ATEN(at::scatter_add(a, 1, i, b))},
  {"add_along_columns", {values(4, n), values(6, n), indices(6, n).below(4)}, NUMERIC(scatter(a, 0, i, b, by_adding)), ATEN(at::scatter_add(a, 0, i, b))},
  {"max", {values(n, 3).ties(), values(n, 5).ties(), indices(n, 5).below(3)}, ANY_KIND(scatter(a, 1, i, b, {.mode = ScatterMode::max})), ATEN(at::scatter_reduce(a, 1, i, b, "amax")), {.exact = true}},
  {"min", {values(3, n), values(5, n), indices(5, n).below(3)}, ANY_KIND(scatter(a, 0, i, b, {.mode = ScatterMode::min})), ATEN(at::scatter_reduce(a, 0, i, b, "amin")), {.exact = true}},
  {"index_add_rows", {values(5, 19), values(n, 19), indices(n).below(5)}, NUMERIC(index_add(a, 0, i, b)), ATEN(at::index_add(a, 0, i, b))},
  {"index_add_middle", {values(2, 4, n), values(2, 3, n), indices(3).below(4).of(DType::u8)}, NUMERIC(index_add(a, 1, i, b)), ATEN(at::index_add(a, 1, i, b))},
  {"scatter_nd", {values(n + 3, 17), values(n, 17), indices(n).below(n + 3).distinct()}, ANY_KIND(scatter_nd(a, i.unsqueeze(1), b)), ATEN(at::index_put(a, {i}, b)), {.exact = true}},
  {"scatter_nd_add", {values(4, 5, 2), values(n, 2), indices(n, 2).from(-4).below(4)}, NUMERIC(scatter_nd(a, i, b, by_adding)), ATEN(at::index_put(a, {i.select(1, 0), i.select(1, 1)}, b, true))},
  {"slice_assign", {values(n, 7), values(n, 1)}, ANY_KIND(slice_assign(a, {Range{}, Range{1, -1, 2}}, b)), ATEN(at::slice_scatter(a.contiguous(), b.expand({-1, 3}), 1, 1, -1, 2)), {.exact = true}},
  {"mask_fill", {values(n, 3), mask(3)}, NUMERIC(mask_fill(a, m, 5)), ATEN(at::masked_fill(a, m, 5)), {.exact = true}},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
