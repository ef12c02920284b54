// The operations that take a pattern, against libtorch.
#include "differential/harness.h"
#include "kiln/einsum.h"
#include "kiln/rearrange.h"

namespace kiln::differential {
namespace {

/// Integers keep their dtype, where libtorch's widen in some equations and not in others.
at::Tensor wrapping_einsum(const char* equation, std::vector<at::Tensor> operands) {
  const at::ScalarType dtype = operands[0].scalar_type();
  for (at::Tensor& operand : operands) operand = operand.is_floating_point() ? operand : operand.to(at::kLong);
  return at::einsum(equation, operands).to(dtype);
}

// clang-format off
const Table patterns_lines("Patterns", {
  {"rearrange_view", {values(n, 6)}, ANY_KIND(rearrange<"a (b c) -> c a b">(a, {{"c", 2}})), ATEN(a.unflatten(1, {3, 2}).permute({2, 0, 1})), {.view = true}},
  {"rearrange_patches", {values(n, 4, 6)}, ANY_KIND(rearrange(a, "b (h p) (w q) -> b (h w) (p q)", {{"p", 2}, {"q", 3}}).clone()), ATEN(a.reshape({a.size(0), 2, 2, 2, 3}).transpose(2, 3).reshape({a.size(0), 4, 6})), {.exact = true}},
  {"reduce_sum", {values(3, n, 4)}, NUMERIC(reduce<"a b (c 2) -> c a">(a, Reduction::sum)), ATEN(a.unflatten(2, {2, 2}).sum({1, 3}).t())},
  {"reduce_mean", {values(n, 3, 2)}, FLOAT(reduce<"a ... -> a 1">(a, Reduction::mean)), ATEN(a.mean({1, 2}).unsqueeze(1))},
  {"reduce_max_min", {values(n, 6).ties()}, NUMERIC(reduce(a, "a (b 2) -> (b a)", Reduction::max), reduce(a, "a _ -> a", Reduction::min)), ATEN(a.unflatten(1, {3, 2}).amax(2).t().flatten(), a.amin(1)), {.exact = true}},
  {"reduce_nothing", {values(n, 2)}, FLOAT(reduce(a, "a b -> b a", Reduction::prod)), ATEN(a.t()), {.exact = true}},
  {"repeat", {values(n, 3)}, ANY_KIND(repeat<"a b -> (2 b) (a r)">(a, {{"r", 3}})), ATEN(a.t().repeat({2, 1}).repeat_interleave(3, 1)), {.exact = true}},
  {"repeat_nothing", {values(n, 3)}, ANY_KIND(repeat(a, "a b -> a 1 b")), ATEN(a.unsqueeze(1)), {.exact = true}},
  {"einsum_identity", {values(n, 3)}, NUMERIC(einsum<"i j -> i j">(a), einsum<"i j -> j i">(a)), ATEN(a, a.t()), {.exact = true}},
  {"einsum_diagonal", {values(3, n, 3)}, NUMERIC(einsum<"i b i -> i b">(a), einsum<"i b i ->">(a)), ATEN(wrapping_einsum("ibi->ib", {a}), wrapping_einsum("ibi->", {a}))},
  {"einsum_attention", {values(2, n, 3, 4), values(2, 5, 3, 4)}, NUMERIC(einsum<"b i h d, b j h d -> b h j i">(a, b)), ATEN(wrapping_einsum("bihd,bjhd->bhji", {a, b}))},
  {"einsum_two_sums", {values(n, 2, 3), values(3, 4, n)}, NUMERIC(einsum<"i a j, j b i -> a b">(a, b)), ATEN(wrapping_einsum("iaj,jbi->ab", {a, b}))},
  {"einsum_rows", {values(n, 5), values(5, n)}, NUMERIC(einsum<"i j, j i -> i">(a, b)), ATEN(wrapping_einsum("ij,ji->i", {a, b}))},
  {"einsum_outer", {values(n, 2), values(3, 2), values()}, NUMERIC(einsum<"i b, j b, -> b j i">(a, b, c)), ATEN(wrapping_einsum("ib,jb,->bji", {a, b, c}))},
  {"einsum_ellipsis", {values(2, 1, 3, 4), values(n, 4, 2)}, NUMERIC(einsum("... i j, ... j k -> k ... i", a, b)), ATEN(wrapping_einsum("...ij,...jk->k...i", {a, b}))},
  {"einsum_summed_ellipsis", {values(n, 2, 3), values(2, 3)}, FLOAT(einsum("... i, ... i -> i", a, b)), ATEN(at::einsum("...i,...i->i", {a, b}))},
  {"einsum_size_one", {values(3, 1), values(n, 2)}, FLOAT(einsum("i j, j k -> i k", a, b)), ATEN(at::einsum("ij,jk->ik", {a, b}))},
  {"einsum_chain", {values(n, 3), values(3, 6), values(6, 2), values(2)}, NUMERIC(einsum("i j, j k, k l, l -> i", a, b, c, d)), ATEN(wrapping_einsum("ij,jk,kl,l->i", {a, b, c, d})), {.no_specials = "whether infinities cancel depends on the order of the products"}},
  {"einsum_rank_8", {values(2, 2, 2, 2, 2, 2, n, 3), values(2, 2, 2, 2, 2, 2, n, 3)}, FLOAT(einsum("... j, ... j -> ...", a, b)), ATEN((a * b).sum(-1))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
