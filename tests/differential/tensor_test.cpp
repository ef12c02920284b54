// The methods of Tensor (views, copies, conversions and writes), and tensors of constant content.
#include "kiln/tensor.h"

#include "differential/harness.h"
#include "kiln/arithmetic.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table view_lines("Views", {
  {"reshape", {values(n, 2, 6)}, ANY_KIND(a.reshape({3, a.dim(0), 4})), ATEN(a.reshape({3, a.size(0), 4})), {.view = true}},
  {"reshape_split", {values(n, 6)}, FLOAT(a.reshape({-1, 1, 2, 3})), ATEN(a.reshape({-1, 1, 2, 3})), {.view = true}},
  {"flatten", {values(2, n, 3)}, ANY_KIND(a.flatten(), a.flatten(1), a.flatten(0, 1)), ATEN(a.flatten(), a.flatten(1), a.flatten(0, 1)), {.view = true}},
  {"squeeze", {values(n, 1, 3)}, FLOAT(a.squeeze(1), a.unsqueeze(-1), a.unsqueeze(0)), ATEN(a.squeeze(1), a.unsqueeze(-1), a.unsqueeze(0)), {.view = true}},
  {"transpose", {values(2, n, n)}, ANY_KIND(a.transpose()), ATEN(a.transpose(-2, -1)), {.view = true}},
  {"swap_dims", {values(2, n, 3)}, FLOAT(a.swap_dims(0, -1)), ATEN(a.transpose(0, -1)), {.view = true}},
  {"permute", {values(2, n, 3, 5)}, ANY_KIND(a.permute({2, 0, -1, 1})), ATEN(a.permute({2, 0, -1, 1})), {.view = true}},
  {"movedim", {values(2, n, 3)}, FLOAT(a.movedim(0, 2), a.movedim(-1, 0)), ATEN(a.movedim(0, 2), a.movedim(-1, 0)), {.view = true}},
  {"expand", {values(n, 1)}, ANY_KIND(a.expand({2, -1, 3})), ATEN(a.expand({2, -1, 3})), {.view = true}},
  {"flip", {values(2, n, 3)}, ANY_KIND(a.flip(1), a.flip({0, -1})), ATEN(a.flip(1), a.flip({0, -1})), {.view = true}},
  {"slice", {values(4, n)}, ANY_KIND(a.slice(Range{1}, Range{1, -1})), ATEN(a.slice(0, 1).slice(1, 1, -1)), {.view = true}},
  {"slice_steps", {values(n, 7)}, FLOAT(a.slice(Range{-1000, 100000, 3}, Range{.step = -2})), ATEN(a.slice(0, -1000, 100000, 3).flip(1).slice(1, 0, 7, 2)), {.view = true}},
  {"slice_indices", {values(3, n, 4)}, FLOAT(a.slice(-1, Range{}, 2), a.slice(2)), ATEN(a[-1].select(1, 2), a[2]), {.view = true}},
  {"narrow", {values(3, n + 2)}, FLOAT(a.narrow(1, 1, a.dim(1) - 2), a.narrow(0, -2, 1)), ATEN(a.narrow(1, 1, a.size(1) - 2), a.narrow(0, -2, 1)), {.view = true}},
  {"unfold", {values(n + 2, 3)}, NUMERIC(a.unfold(0, 3, 2)), ATEN(a.unfold(0, 3, 2)), {.view = true}},
  {"unfold_with_gaps", {values(2, n + 2)}, FLOAT(a.unfold(-1, 2, 3)), ATEN(a.unfold(-1, 2, 3)), {.view = true}},
  {"diagonal", {values(n, 2, n + 1)}, NUMERIC(a.diagonal(), a.diagonal(1, 0, 2), a.diagonal(-2, -1, 0)), ATEN(a.diagonal(), a.diagonal(1, 0, 2), a.diagonal(-2, -1, 0)), {.view = true}},
});

const Table conversion_lines("Conversions", {
  {"clone", {values(n, n)}, ANY_KIND(a.clone(), a.contiguous(), a.to(a.dtype())), ATEN(a, a, a), {.exact = true}},
  {"detach", {values(n, 3)}, FLOAT(a.detach() * a), ATEN(a.detach() * a), {.exact = true}},
  {"to_f64", {values(n, 3)}, ANY_KIND(a.to<Float>(DType::f64)), ATEN(a.to(at::kDouble)), {.exact = true, .result = DType::f64}},
  {"to_f32", {values(n, 3)}, ANY_KIND(a.to<Float>(DType::f32)), ATEN(a.to(at::kFloat)), {.exact = true}},
  {"to_f16", {values(n, 3)}, ANY_KIND(a.to<Float>(DType::f16)), ATEN(a.to(at::kHalf)), {.exact = true, .no_second_gradient = "it is rounded to f16"}},
  {"to_bf16", {values(n, 3)}, ANY_KIND(a.to<Float>(DType::bf16)), ATEN(a.to(at::kBFloat16)), {.exact = true, .no_second_gradient = "it is rounded to bf16"}},
  {"to_signed", {values(n, 3).within(-120, 120)}, FLOAT(a.to<Int>(), a.to<Int>(DType::i32), a.to<Int>(DType::i16), a.to<Int>(DType::i8)), ATEN(a.to(at::kLong), a.to(at::kInt), a.to(at::kShort), a.to(at::kChar)), {.no_specials = "libtorch leaves their conversion undefined"}},
  {"to_unsigned", {values(n, 3).within(0, 250)}, FLOAT(a.to<Int>(DType::u8), a.to<Int>(DType::u16), a.to<Int>(DType::u32), a.to<Int>(DType::u64)), ATEN(a.to(at::kByte), a.to(at::kUInt16), a.to(at::kUInt32), a.to(at::kUInt64)), {.no_specials = "libtorch leaves their conversion undefined"}},
  {"between_integers", {values(n, 3)}, BITWISE(a.to<Int>(DType::i64), a.to<Int>(DType::i16), a.to<Int>(DType::i8), a.to<Int>(DType::u8), a.to<Int>(DType::u32)), ATEN(a.to(at::kLong), a.to(at::kShort), a.to(at::kChar), a.to(at::kByte), a.to(at::kUInt32))},
  {"to_bool", {values(n, 3).ties()}, ANY_KIND(a.to<Bool>()), ATEN(a.to(at::kBool))},
});

/// A clone of `x` after `write` has changed it.
template <class T>
T after_write(const T& x, const auto& write) {
  T copy = x.clone();
  write(copy);
  return copy;
}

const Options untracked_write = {.exact = true, .no_gradient = "Kiln refuses to write to what is tracked"};

const Table write_lines("Writes", {
  {"fill", {values(n, 4)}, NUMERIC(after_write(a, [](auto x) { x.narrow(1, 1, 2).fill(7); })), ATEN(after_write(a, [](auto x) { x.narrow(1, 1, 2).fill_(7); })), untracked_write},
  {"assign", {values(n, 3), values(n)}, ANY_KIND(after_write(a, [&](auto x) { x.transpose().slice(Range{1}).assign(b); })), ATEN(after_write(a, [&](auto x) { x.t().slice(0, 1).copy_(b); })), untracked_write},
  {"update", {values(n, 3), values(3)}, NUMERIC(after_write(a, [&](auto x) { x *= b; })), ATEN(a * b), untracked_write},
  {"update_from_own_view", {values(n, n)}, NUMERIC(after_write(a, [](auto x) { x -= x.transpose(); })), ATEN(a - a.t()), untracked_write},
});

const Table constant_lines("Constants", {
  {"like", {values(n, 3)}, ANY_KIND(zeros_like(a), ones_like(a)), ATEN(at::zeros_like(a), at::ones_like(a)), {.exact = true}},
  {"full_like", {values(n, 3)}, NUMERIC(full_like(a, 7)), ATEN(at::full_like(a, 7)), {.exact = true}},
  {"full", {values(n)}, FLOAT(full({2, a.size()}, 0.1, {.dtype = a.dtype()}), scalar(-0.3, {.dtype = a.dtype()})), ATEN(at::full({2, a.numel()}, 0.1, a.options()), at::scalar_tensor(-0.3, a.options())), {.exact = true}},
  {"defaults", {values(n)}, LOGICAL(zeros({a.size()}), ones<Int>({a.size(), 2}), full({a.size()}, true)), ATEN(at::zeros({a.numel()}), at::ones({a.numel(), 2}, at::kLong), at::ones_like(a)), {.exact = true}},
  {"arange", {values(n)}, LOGICAL(arange(a.size()), arange(5, 4 - 3 * a.size(), -3)), ATEN(at::arange(a.numel(), at::kLong), at::arange(5, 4 - 3 * a.numel(), -3, at::kLong))},
  {"arange_floats", {values(n)}, FLOAT(arange(-1.0, 0.1 * static_cast<double>(a.size()), 0.1, {.dtype = a.dtype()})), ATEN(at::arange(-1.0, 0.1 * static_cast<double>(a.numel()), 0.1, a.options()))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
