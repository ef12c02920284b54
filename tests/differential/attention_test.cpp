// Attention and rope against libtorch.
#include "kiln/attention.h"

#include "differential/harness.h"
#include "kiln/rope.h"

namespace kiln::differential {
namespace {

/// libtorch's composed attention, which has second gradients.
at::Tensor aten_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, at::Tensor mask = {},
                          std::optional<double> scale = {}) {
  if (mask.defined() && mask.scalar_type() == at::kBool) mask = at::log(mask.to(q.scalar_type()));
  const bool grouped = q.dim() > 2 && k.dim() > 2 && k.size(-3) > 1 && q.size(-3) > k.size(-3);
  const std::optional<at::Tensor> bias = mask.defined() ? std::optional(mask) : std::nullopt;
  return std::get<0>(at::_scaled_dot_product_attention_math(q, k, v, bias, 0, false, {}, scale, grouped));
}

/// The last query stands at the last key.
at::Tensor aten_causal_mask(const at::Tensor& q, const at::Tensor& k) {
  return at::ones({q.size(-2), k.size(-2)}, at::kBool).tril(k.size(-2) - q.size(-2));
}

at::Tensor aten_window_mask(const at::Tensor& q, const at::Tensor& k, std::int64_t window) {
  const std::int64_t own = k.size(-2) - q.size(-2);
  return at::ones({q.size(-2), k.size(-2)}, at::kBool).tril(own + window - 1).triu(own - window + 1);
}

/// Attention with a soft cap, as transformers composes it for Gemma 2.
at::Tensor aten_capped_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, double scale,
                                 double cap) {
  return at::matmul(at::softmax(at::tanh(at::matmul(q, k.transpose(-1, -2)) * (scale / cap)) * cap, -1), v);
}

/// Each head's sink is the bias of one more key, whose elements and value are zeros.
at::Tensor aten_attention_with_sinks(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                                     const at::Tensor& sinks, const at::Tensor& shown) {
  const at::Tensor bias = at::cat({at::log(shown.to(q.scalar_type())).expand({q.size(0), -1, -1}),
                                   sinks.reshape({-1, 1, 1}).expand({-1, q.size(1), 1})},
                                  -1);
  return aten_attention(q, at::constant_pad_nd(k, {0, 0, 0, 1}), at::constant_pad_nd(v, {0, 0, 0, 1}), bias);
}

/// A rotation is a product of complex numbers.
at::Tensor aten_rope(const at::Tensor& x, const at::Tensor& positions, const at::Tensor& frequencies,
                     bool interleaved) {
  const std::int64_t pairs = x.size(-1) / 2;
  const at::Tensor angles = positions.to(at::kDouble).unsqueeze(-1) * frequencies.to(at::kDouble);
  const at::Tensor parts = interleaved ? x.unflatten(-1, {pairs, 2}) : x.unflatten(-1, {2, pairs}).transpose(-1, -2);
  const at::Tensor numbers = at::complex(parts.select(-1, 0), parts.select(-1, 1));
  const at::Tensor turned = at::view_as_real(numbers * at::complex(angles.cos(), angles.sin()));
  return (interleaved ? turned : turned.transpose(-1, -2)).flatten(-2).to(x.scalar_type());
}

at::Tensor aten_rope(const at::Tensor& x, const at::Tensor& positions, double base, bool interleaved) {
  const std::int64_t pairs = x.size(-1) / 2;
  return aten_rope(x, positions, at::pow(base, at::arange(pairs, at::kDouble) / static_cast<double>(-pairs)),
                   interleaved);
}

constexpr const char* hides_specials = "libtorch adds its mask even to NaN, and multiplies the values that Kiln skips";
constexpr Options::Tolerance recomputed = {
    3, "a probability's gradient cancels against their mean, which the kernel takes from the rounded result"};
const Options square_attention = {.max_n = 200, .tolerance = recomputed};
const Options masked_attention = {.max_n = 200, .tolerance = recomputed, .no_specials = hides_specials};

// Keys or values that are all alike give gradients of zero, against which no rounding error is small. Hence `distinct`.
// clang-format off
const Table attention_lines("AttentionAndRope", {
  {"plain", {values(2, 2, n, 8), values(2, 2, n + 1, 8), values(2, 2, n + 1, 5)}, FLOAT(attention(a, b, c)), ATEN(aten_attention(a, b, c)), square_attention},
  {"one_head", {values(n, 16), values(n, 16).distinct(), values(n, 16).distinct()}, FLOAT(attention(a, b, c, {.scale = 0.1})), ATEN(aten_attention(a, b, c, {}, 0.1)), square_attention},
  {"grouped", {values(6, n, 4), values(2, n, 4).distinct(), values(2, n, 4).distinct()}, FLOAT(attention(a, b, c)), ATEN(aten_attention(a, b, c)), square_attention},
  {"broadcast", {values(2, 1, 2, n, 4), values(2, 1, 7, 4), values(7, 3)}, FLOAT(attention(a, b, c)), ATEN(aten_attention(a, b, c)), square_attention},
  {"decoding", {values(4, 1, 16), values(2, n, 16).distinct(), values(2, n, 16).distinct()}, FLOAT(attention(a, b, c, {.causal = true})), ATEN(aten_attention(a, b, c)), {.tolerance = recomputed}},
  {"causal_with_cache", {values(4, n, 8), values(2, n + 9, 8), values(2, n + 9, 8)}, FLOAT(attention(a, b, c, {.causal = true})), ATEN(aten_attention(a, b, c, aten_causal_mask(a, b))), masked_attention},
  {"causal_with_few_keys", {values(2, 2 * n, 8), values(2, n, 8).distinct(), values(2, n, 8).distinct()}, FLOAT(attention(a, b, c, {.causal = true})), ATEN(aten_attention(a, b, c, aten_causal_mask(a, b))), masked_attention},
  {"bool_mask", {values(4, n, 8), values(2, n, 8).distinct(), values(2, n, 8).distinct(), mask(4, n, n)}, FLOAT(attention(a, b, c, {.mask = m})), ATEN(aten_attention(a, b, c, m)), masked_attention},
  {"padding_and_causal", {values(2, 2, n, 8), values(2, 2, n, 8).distinct(), values(2, 2, n, 8).distinct(), mask(2, 1, 1, n)}, FLOAT(attention(a, b, c, {.mask = m, .causal = true})), ATEN(aten_attention(a, b, c, m & aten_causal_mask(a, b))), masked_attention},
  {"float_mask", {values(4, n, 8), values(2, n, 8).distinct(), values(2, n, 8).distinct(), values(n, n)}, FLOAT(attention(a, b, c, {.mask = d})), ATEN(aten_attention(a, b, c, d)), masked_attention},
  {"key_bias", {values(4, 2, 8), values(2, n, 8).distinct(), values(2, n, 8).distinct(), values(4, 1, n)}, FLOAT(attention(a, b, c, {.mask = d})), ATEN(aten_attention(a, b, c, d)), {.tolerance = recomputed, .no_specials = hides_specials}},
  {"window", {values(2, n, 8), values(2, n + 3, 8), values(2, n + 3, 8)}, FLOAT(attention(a, b, c, {.window = 7})), ATEN(aten_attention(a, b, c, aten_window_mask(a, b, 7))), masked_attention},
  {"causal_window", {values(4, n, 8), values(2, n + 9, 8), values(2, n + 9, 8)}, FLOAT(attention(a, b, c, {.causal = true, .window = 5})), ATEN(aten_attention(a, b, c, aten_window_mask(a, b, 5) & aten_causal_mask(a, b))), masked_attention},
  {"soft_cap", {values(2, n, 8), values(2, n + 1, 8), values(2, n + 1, 5)}, FLOAT(attention(a, b, c, {.scale = 0.25, .soft_cap = 3})), ATEN(aten_capped_attention(a, b, c, 0.25, 3)), square_attention},
  {"sinks", {values(4, n, 8), values(2, n + 2, 8), values(2, n + 2, 8), values(4)}, FLOAT(attention(a, b, c, {.causal = true, .sinks = d})), ATEN(aten_attention_with_sinks(a, b, c, d, aten_causal_mask(a, b))), masked_attention},
  {"rope", {values(3, n, 12)}, FLOAT(rope(a, {.offset = 70000})), ATEN(aten_rope(a, at::arange(a.size(1)) + 70000, 10000, false))},
  {"rope_interleaved", {values(n, 2, 40)}, FLOAT(rope(a, {.base = 50, .pairing = RopePairing::interleaved})), ATEN(aten_rope(a, at::arange(2), 50, true))},
  {"rope_at_positions", {values(2, 3, n, 6), indices(2, 1, n).below(500)}, FLOAT(rope(a, i)), ATEN(aten_rope(a, i, 10000, false))},
  {"rope_at_float_positions", {values(2, n, 6), values(n).finite()}, FLOAT(rope(a, b)), ATEN(aten_rope(a, b, 10000, false))},
  {"rope_with_frequencies", {values(2, n, 6), values(3).finite().constant()}, FLOAT(rope(a, {.offset = 9, .frequencies = b, .scale = 1.25})), ATEN(aten_rope(a, at::arange(a.size(1)) + 9, b, false) * 1.25)},
  {"rope_of_a_part", {values(n, 4, 10), values(3).finite()}, FLOAT(rope(a, {.pairing = RopePairing::interleaved, .frequencies = b})), ATEN(at::cat({aten_rope(a.narrow(2, 0, 6), at::arange(4), b, true), a.narrow(2, 6, 4)}, 2))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
