// The list of sample operations.
#include "support/sample_operations.h"

#include "kiln/kiln.h"
#include "support/data.h"

namespace kiln::test {
namespace {

using SampleOperand = Tensor<dynamic>;

#define SAMPLE(...)                                                                                           \
  #__VA_ARGS__,                                                                                               \
      []([[maybe_unused]] const SampleOperand& a, [[maybe_unused]] const SampleOperand& b) -> SampleOperand { \
        return __VA_ARGS__;                                                                                   \
      }

/// A generator at its start, until the next call.
Generator* restarted_generator() {
  static Generator generator;
  generator.set_state(Generator(7).state());
  return &generator;
}

std::vector<SampleOperation> elementwise_samples() {
  return {
      {SAMPLE(-a + abs(b - 1.2) - square(a) * sqrt(b) / rsqrt(a) + reciprocal(b))},
      {SAMPLE(a * (sign(a - 1.2) + floor(a) + ceil(b) + round(a) + trunc(b)))},
      {SAMPLE(floor(a))},
      {SAMPLE(exp(a) + expm1(b) + log(a) + log1p(b) + log2(a) + log10(b) + erf(a) + erfc(b))},
      {SAMPLE(sin(a) + cos(b) + tan(a / 2) + asin(b / 3) + acos(a / 3) + atan(b))},
      {SAMPLE(sinh(a) + cosh(b) + tanh(a) + asinh(b) + acosh(a + 1) + atanh(b / 3))},
      {SAMPLE(atan2(a, b)), {2, 3}, {3}},
      {SAMPLE(hypot(a, b) * a), {2, 1}, {3}},
      {SAMPLE(pow(a, b) + pow(a, 2.5) + pow(1.5, b)), {2, 3}, {}},
      {SAMPLE((a * 3) % b + fmod(b * 3, a))},
      {SAMPLE(maximum(a, b) * minimum(a, b) + where(a > 1.2, a, b))},
      {SAMPLE(clamp(a, 0.8, 1.5) + clamp(a, b * 0.8, b))},
      {SAMPLE(lerp(a, b, 0.3) + lerp(a, b, a / 2))},
      {SAMPLE(relu(a - 1.2) + leaky_relu(b - 1.2) + elu(a - 1.2) + selu(b - 1.2) + celu(a - 1.2))},
      {SAMPLE(prelu(a - 1.2, b)), {2, 3}, {3}},
      {SAMPLE(gelu(a) + gelu(b, {.approximate = GeluApproximation::tanh}) + silu(a) + mish(b))},
      {SAMPLE(sigmoid(a) + log_sigmoid(b) + hard_sigmoid(a) + hard_swish(b) + softplus(a) + softsign(b))},
      {SAMPLE(glu(a, 0))},
      {SAMPLE(dropout(a, 0.3, {.generator = restarted_generator()}))},
      {SAMPLE(fake_quantize(a, Scheme::int8_affine()))},
      {SAMPLE(a.to(Device::cpu()).to(a.device()).clone())},
      {SAMPLE(abs(make_complex(a, b) / polar(b, a) + conj(make_complex(b, 1))) * angle(make_complex(a, b)))},
      {SAMPLE(as_real(sum(as_complex(a) * as_complex(b), 0))), {3, 2}, {3, 2}},
      {SAMPLE(checkpoint([b](const SampleOperand& x) { return sin(x) * b; }, a * b))},
  };
}

std::vector<SampleOperation> indexing_samples() {
  return {
      {SAMPLE(a.transpose().reshape({6}).flip(0).unsqueeze(0).expand({2, 6}))},
      {SAMPLE(a.slice(1) * a.slice(0) + b.slice(Range{}, Range{.step = -1}))},
      {SAMPLE(a.unfold(1, 2, 1).diagonal())},
      {SAMPLE(cat({a, b.narrow(1, 1, 2), a}, 1))},
      {SAMPLE(stack({split(a, 1, 1)[2], chunk(b, 3, 1)[0]}, 0))},
      {SAMPLE(repeat(a, ints({2, 0, 1}), 1) + roll(b, 1, 1))},
      {SAMPLE(tile(a, {1, 2}))},
      {SAMPLE(pad(a, {{1, 2, -1}}, {.value = 1}))},
      {SAMPLE(pad(a, {{1, 2, 1}}, {.mode = PadMode::reflect}) + pad(b, {{1, 1, 2}}, {.mode = PadMode::edge}))},
      {SAMPLE(tril(a) * 2 + triu(a, 1) + diag(b)), {3, 3}, {3}},
      {SAMPLE(gather(a, 1, ints({2, 2, 0, 1}, {2, 2})))},
      {SAMPLE(take(a, 1, ints({2, 2, 0})))},
      {SAMPLE(embedding(ints({1, 0, 1}), a, {.padding_index = 0}))},
      {SAMPLE(gather_nd(a, ints({1, 2, 0, 0, 1, 2}, {3, 2})))},
      {SAMPLE(scatter(a, 1, ints({2, 2, 0, 1}, {2, 2}), b)), {2, 3}, {2, 2}},
      {SAMPLE(scatter(a, 1, ints({2, 2, 0, 1}, {2, 2}), b, {.mode = ScatterMode::max})), {2, 3}, {2, 2}},
      {SAMPLE(index_add(a, 1, ints({2, 2, 0}), b))},
      {SAMPLE(scatter_nd(a, ints({1, 2, 0, 0}, {2, 2}), b)), {2, 3}, {2}},
      {SAMPLE(slice_assign(a, {1}, b)), {2, 3}, {3}},
      {SAMPLE(mask_select(mask_fill(a, b > 1.5, 0), a > 1))},
      {SAMPLE(sort(a, 1).values * topk(b, 1, 1).values)},
      {SAMPLE(median(a, 1) + median(b))},
      {SAMPLE(rearrange<"r c -> (c r)">(a))},
  };
}

std::vector<SampleOperation> reduction_samples() {
  return {
      {SAMPLE(sum(a, 0) * mean(b) + prod(a, 0) + max(b, 0) * min(a))},
      {SAMPLE(prod(mask_fill(a, a == max(a), 0), 1))},
      {SAMPLE(var(a, 1) + stddev(b, 1))},
      {SAMPLE(norm(a, 1) + norm(b, 1, {.p = 3}) + norm(a, 1, {.p = 1}) + norm(b, 1, {.p = inf}) + norm(a, {.p = 0}))},
      {SAMPLE(logsumexp(a, 1))},
      {SAMPLE(cov(a))},
      {SAMPLE(cumsum(a, 1) + cumprod(b, 1) + cummax(a, 1).values + cummin(b, 1).values)},
      {SAMPLE(softmax(a * 4, 1) + log_softmax(b, 0))},
      {SAMPLE(softmin(a, 1) + quiet_softmax(b, 1))},
      {SAMPLE(matmul(a, b)), {2, 2, 3}, {3, 2}},
      {SAMPLE(matmul(a, quantize(b.detach(), Scheme::int8_affine()))), {2, 3}, {3, 2}},
      {SAMPLE(linear(a, b, b.slice(Range{}, 0)))},
      {SAMPLE(outer(a, b) * dot(a, b) + trace(outer(a, a))), {3}, {3}},
      {SAMPLE(cross(a, b, 1) * cosine_similarity(a, b, 0))},
      {SAMPLE(einsum<"i d, j d -> i j">(a, b))},
      {SAMPLE(cross_entropy(a, ints({2, -100}), {.label_smoothing = 0.1}, unreduced))},
      {SAMPLE(cross_entropy(a, softmax(b, 1)))},
      {SAMPLE(binary_cross_entropy(a / 3, b / 3, unreduced) + binary_cross_entropy_with_logits(a, b / 3, unreduced))},
      {SAMPLE(mse_loss(a, b) + huber_loss(a, b, {.delta = 0.3}, unreduced))},
      {SAMPLE(ctc_loss(log_softmax(a, 2), ints({1, 2, 2, 0}, {2, 2}), ints({3, 2}), ints({2, 1}), unreduced)),
       {3, 2, 3}},
  };
}

std::vector<SampleOperation> attention_samples() {
  return {
      {SAMPLE(layer_norm(a, b.slice(0), b.slice(1)))},
      {SAMPLE(rms_norm(a, b.slice(0)))},
      {SAMPLE(group_norm(a, 2, b.slice(0), b.slice(1))), {1, 4, 2}, {2, 4}},
      {SAMPLE(batch_norm(a, b.slice(0).detach(), b.slice(1).detach(), b.slice(0), b.slice(1)).output)},
      {SAMPLE(
           batch_norm(a, b.slice(0).detach(), b.slice(1).detach(), b.slice(0), b.slice(1), {.training = true}).output),
       {4, 3}},
      {SAMPLE(attention(a, b.slice(0), b.slice(1), {.causal = true})), {2, 3, 2}, {2, 1, 3, 2}},
      {SAMPLE(attention(a, a, a, {.mask = b, .soft_cap = 2})), {3, 2}, {3, 3}},
      {SAMPLE(attention(a, a, a, {.window = 2, .sinks = b, .dropout = 0.2, .generator = restarted_generator()})),
       {2, 3, 2},
       {2}},
      {SAMPLE(rope(a, {.offset = 3})), {2, 4}},
      {SAMPLE(rope(a, ints({5, 1}))), {2, 4}},
  };
}

std::vector<SampleOperation> window_samples() {
  return {
      {SAMPLE(conv1d(a, b, b.slice(Range{}, 0, 0), {.padding = 1, .groups = 2})), {1, 2, 4}, {2, 1, 3}},
      {SAMPLE(conv2d(a, b, {.stride = 2, .padding = 1})), {1, 1, 3, 4}, {2, 1, 2, 2}},
      {SAMPLE(conv3d(a, b)), {1, 1, 2, 2, 3}, {1, 1, 2, 1, 2}},
      {SAMPLE(conv_transpose2d(a, b, {.stride = 2})), {1, 1, 2, 2}, {1, 1, 2, 2}},
      {SAMPLE(max_pool2d(relu(a - 1), 2, {.stride = 1}) + avg_pool2d(a, 2, {.stride = 1})), {1, 1, 3, 4}},
      {SAMPLE(max_pool3d(a, 2)), {1, 1, 2, 2, 4}},
      {SAMPLE(adaptive_max_pool1d(a, 3) + adaptive_avg_pool1d(a, 3)), {1, 2, 5}},
      {SAMPLE(fold(square(unfold(a, 2)), 3, 2)), {1, 1, 3, 3}},
      {SAMPLE(overlap_add(a, 0, 2))},
  };
}

std::vector<SampleOperation> resizing_samples() {
  return {
      {SAMPLE(interpolate(a, {.size = {3, 4}})), {1, 1, 2, 3}},
      {SAMPLE(interpolate(a, {.size = {3, 4}, .mode = Interpolation::bilinear})), {1, 1, 2, 3}},
      {SAMPLE(interpolate(a, {.size = 2, .mode = Interpolation::bicubic, .antialias = true})), {1, 1, 3, 4}},
      {SAMPLE(grid_sample(a, b - 1.2)), {1, 1, 2, 3}, {1, 1, 3, 2}},
      {SAMPLE(grid_sample(a, b - 1.2, {.mode = Interpolation::bicubic, .padding = GridPadding::reflection})),
       {1, 1, 2, 3},
       {1, 1, 2, 2}},
      {SAMPLE(deform_conv2d(a, b - 1.2, a.narrow(2, 0, 1).narrow(3, 0, 1))), {1, 1, 2, 2}, {1, 2, 2, 2}},
  };
}

std::vector<SampleOperation> complex_samples() {
  return {
      {SAMPLE(as_real(exp(make_complex(a, b)) + log(make_complex(b, a)) * sqrt(make_complex(-a, b))))},
      {SAMPLE(as_real(pow(make_complex(a, b), make_complex(b, -a)) + sign(make_complex(a, b))))},
      {SAMPLE(as_real(sin(make_complex(a, b)) + tanh(make_complex(a, b)) + expm1(make_complex(a, b))))},
      {SAMPLE(as_real(asin(make_complex(a, b)) + acosh(make_complex(a, b)) + atanh(make_complex(a, b))))},
      {SAMPLE(as_real(matmul(make_complex(a, b), make_complex(b, a).transpose())))},
      {SAMPLE(as_real(cumprod(make_complex(a, b), 1) + prod(make_complex(b, a), 0) * var(make_complex(a, b))))},
      {SAMPLE(as_real(fft::ifft(fft::fft2(make_complex(a, b)), {.size = 4})))},
      {SAMPLE(fft::irfft(fft::rfft(a, {.size = 5}) * fft::ihfft(b, {.size = 4})))},
      {SAMPLE(fft::fftshift(fft::hfft(make_complex(a, b))))},
      {SAMPLE(fft::istft(square(fft::stft(a, 4, {.hop = 2, .window = b})), 4, {.hop = 2, .window = b})), {6}, {4}},
      {SAMPLE(abs(fft::stft(a, 4, {.hop = 2}))), {6}},
      {SAMPLE(fft::istft(fft::stft(a, 4, {.hop = 2}), 4, {.hop = 2})), {6}},
  };
}

std::vector<SampleOperation> statistics_samples() {
  return {
      {SAMPLE(logaddexp(a, b) + copysign(a, b - 1.2) + nan_to_num(a) * floor_divide(b, 0.3))},
      {SAMPLE(nansum(mask_fill(a, a == max(a), not_a_number), 0) + nanmean(b, 0) + nanprod(a, 0) + nanmax(b, 0))},
      {SAMPLE(nanstd(mask_fill(a, a == max(a), not_a_number), 1) + nanvar(b, 1) + nanmedian(a, 1))},
      {SAMPLE(quantile(a, 0.3, 1) + nanquantile(b, 0.6, 1))},
      {SAMPLE(diff(a, 2, 1))},
      {SAMPLE(interp(a, cumsum(b, 0) / 2, b)), {4}, {4}},
      {SAMPLE(cdist(a, b) + cdist(a, a, {.p = 3}))},
      {SAMPLE(bincount(ints({2, 0, 2}), a)), {3}},
      {SAMPLE(select_rows(a, a > 1))},
      {SAMPLE(tensordot<1>(a, b.transpose()) + vecdot(a, b, 1))},
  };
}

#undef SAMPLE

}  // namespace

Tensor<dynamic> SampleOperation::first(DType dtype) const {
  return floats(uniform(element_count(a_shape), 1, 0.5, 2), a_shape, dtype);
}

Tensor<dynamic> SampleOperation::second(DType dtype) const {
  return floats(uniform(element_count(b_shape), 2, 0.5, 2), b_shape, dtype);
}

std::vector<SampleOperation> sample_operations(int part) {
  constexpr std::array<std::vector<SampleOperation> (*)(), sample_operation_parts> lists = {
      elementwise_samples, indexing_samples, reduction_samples, attention_samples,
      window_samples,      resizing_samples, complex_samples,   statistics_samples};
  return lists.at(static_cast<std::size_t>(part))();
}

}  // namespace kiln::test
