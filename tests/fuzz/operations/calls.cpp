#include "operations/calls.h"

#include <vector>

namespace kiln::fuzz {
namespace {

AnyTensor with_kind(const AnyTensor& x, const auto& body) {
  if (x.kind() == Float) return body(x.as<dynamic>());
  if (x.kind() == Int) return body(x.as<dynamic, Int>());
  if (x.kind() == Bool) return body(x.as<dynamic, Bool>());
  // Many operations do not compile for a typed Complex tensor.
  return body(x);
}

Range some_range(Arguments& a) {
  return {a.integer(-3, 2), a.flag() ? INT64_MAX : a.integer(-3, 40), a.integer(-2, 3)};
}

template <class T>
T either(Arguments& a, const T& first, const T& second) {
  return a.flag() ? first : second;
}

/// Shrinks `x` by one along each axis that allows it, as the indices of a gather may.
Shape within(Arguments& a, const AnyTensor& x) {
  Shape sizes = x.shape();
  for (std::int64_t& size : sizes) size -= size > 1 && a.flag() ? 1 : 0;
  return sizes;
}

AnyTensor convolved(Arguments& a, const Floats& x, bool transposed) {
  const std::int64_t groups = a.one_of<std::int64_t>({1, 1, 2, std::max<std::int64_t>(x.dim(1), 1)});
  const std::int64_t each = a.one_of({1, 2, 5, 16, 32});
  const Spatial<2> kernel = {a.one_of({3, 1, 2}), a.one_of({3, 1, 5})};
  const Spatial<2> stride = {a.size(), a.one_of({1, 2})};
  const Spatial<2> padding = {a.integer(0, 2), a.integer(0, 2)};
  if (transposed) {
    return conv_transpose2d(x, a.floats({x.dim(1), each, kernel[0], kernel[1]}),
                            {.stride = stride,
                             .padding = padding,
                             .output_padding = a.integer(0, 1),
                             .dilation = a.size(),
                             .groups = groups});
  }
  if (groups > 64) return x;
  const Floats weight = a.floats({each * groups, x.dim(1) / groups, kernel[0], kernel[1]});
  return conv2d(x, weight, a.floats(Shape{each * groups}),
                {.stride = stride, .padding = padding, .dilation = a.size(), .groups = groups});
}

/// The columns of `x`, or the images that they add up to.
AnyTensor refolded(Arguments& a, const Floats& x) {
  const Spatial<2> kernel = {a.size(), a.size()};
  const FoldOptions options = {.stride = {a.size(), a.size()}, .padding = a.below(3), .dilation = a.size()};
  const Floats columns = unfold(x, kernel, options);
  return a.flag() ? columns : fold(columns, {x.dim(-2), x.dim(-1)}, kernel, options);
}

AnyTensor aligned(Arguments& a, const Floats& x) {
  const Shape batch = {x.dim(1)};
  const Ints targets = a.indices({x.dim(1), 4}, x.dim(2) - 1);
  const Ints frames = a.indices(batch, x.dim(0) + 1);
  const Ints labels = a.indices(batch, 5);
  return ctc_loss(x, targets, frames, labels, {.blank = x.dim(2) - 1, .zero_infinity = a.flag()}, unreduced);
}

AnyTensor attended(Arguments& a, const Floats& x) {
  const std::int64_t length = a.one_of({3, 1, 17, 70, 0});
  const std::int64_t heads = either<std::int64_t>(a, x.dim(0), 1);
  const Floats keys = a.floats({heads, length, x.dim(-1)});
  const Floats values = a.floats({heads, length, a.size()});
  const AnyTensor mask =
      a.flag() ? AnyTensor() : either<AnyTensor>(a, a.mask({x.dim(-2), length}), a.floats(Shape{length}));
  AttentionOptions options = {.mask = mask, .causal = a.flag(), .generator = a.generator()};
  if (a.flag()) options.window = a.one_of({2, 1, 21, 0});
  if (a.flag()) options.soft_cap = a.number();
  if (a.flag()) options.sinks = a.floats(Shape{x.dim(0)});
  if (a.flag()) options.dropout = a.number();
  return attention(x, keys, values, options);
}

/// At a huge offset, the last bit of a frequency decides the angle, so the reference is no guide there.
AnyTensor turned(Arguments& a, const Floats& x, std::int64_t offset) {
  RopeOptions options = {.offset = offset, .pairing = static_cast<RopePairing>(a.below(2))};
  if (a.flag()) options.frequencies = a.floats(Shape{a.size()});
  if (a.flag()) options.scale = a.number();
  return rope(x, options);
}

/// The keys that a cache gave before a change, and what it and a copy of it hold afterwards.
AnyTensor cached(Arguments& a, const Floats& x) {
  KeyValueCache cache = a.flag() ? KeyValueCache(a.dtype()) : KeyValueCache(Scheme::q8_0());
  const Floats rows = either(a, x.detach(), a.floats({2, a.size(), 32}).detach());
  cache.reserve(a.integer(0, 9));
  cache.append(rows, rows);
  const Floats earlier = a.flag() ? cache.keys() * 2 : cache.keys();
  KeyValueCache copy = cache;
  cache.truncate(a.integer(0, 2));
  cache.append(-rows, rows * 2);
  copy.append(rows + 1, rows);
  return cat({earlier, cache.keys(), cache.values(), copy.keys()}, 1);
}

AnyTensor differentiated(Arguments& a, const Floats& x) {
  const Gradients gradients =
      backward(x, a.floats(x.shape()).detach(), {.keep_graph = a.flag(), .differentiable = a.flag()});
  std::vector<Floats> parts = {zeros({0})};
  for (const AnyTensor& leaf : a.leaves()) {
    if (gradients.contains(leaf)) parts.emplace_back(gradients[leaf].as<dynamic>().flatten());
  }
  if (a.rarely()) AdamW(a.leaves()).step(gradients);
  return cat(parts);
}

/// Mostly a new matrix, whose rows suit every scheme.
Floats in_blocks(Arguments& a, const Floats& x) {
  return a.below(4) == 3 ? x : a.floats({a.one_of({1, 3, 17}), a.one_of({256, 512})});
}

AnyTensor part_of(Arguments& a, const Floats& quantized) {
  return a.flag() ? AnyTensor(codes(quantized)) : AnyTensor(quantization_of(quantized).scale);
}

/// Joins a quantized tensor to itself, or to one with other values.
Floats joined_codes(Arguments& a, const Floats& x) {
  const Scheme scheme = a.scheme();
  const Floats first = quantize(in_blocks(a, x), scheme);
  const Floats second = a.flag() ? first : quantize(a.floats(first.shape()), scheme);
  return cat_quantized({first, second.flip({a.axis(second)})}, a.axis(first));
}

Interpolation some_interpolation(Arguments& a) { return static_cast<Interpolation>(a.below(4)); }

// NOLINTBEGIN(cppcoreguidelines-macro-usage): each line is shown as it is written
#define KILN_CALL(oracle, x_is, ...)                              \
  Call {                                                          \
    #__VA_ARGS__, Oracle::oracle, [](Arguments& a) -> AnyTensor { \
      [[maybe_unused]] const auto x = a.x_is;                     \
      return __VA_ARGS__;                                         \
    }                                                             \
  }
#define KILN_ANY_KIND(...) \
  KILN_CALL(reference, any(), with_kind(x, [&](const auto& t) -> AnyTensor { return __VA_ARGS__; }))
// NOLINTEND(cppcoreguidelines-macro-usage)

// clang-format off
constexpr Call all_calls[] = {
    KILN_CALL(reference, fresh(), x),
    KILN_CALL(reference, floats(a.shape()), x),
    KILN_CALL(none, floats(), differentiated(a, x)),

    // Views and conversions.
    KILN_CALL(reference, any(), x.reshape({a.size(), -1})),
    KILN_CALL(none, any(), x.view({-1, a.size(), a.size()})),
    KILN_CALL(reference, any(), x.flatten(a.axis(x), a.axis(x))),
    KILN_CALL(reference, any(), x.unsqueeze(a.axis(x))),
    KILN_CALL(reference, any(), x.squeeze(a.axis(x))),
    KILN_CALL(reference, any(), x.movedim(a.axis(x), a.axis(x))),
    KILN_CALL(reference, any(), x.flip(a.axis(x))),
    KILN_CALL(reference, any(), x.flatten().expand({a.size(), -1})),
    KILN_CALL(reference, any(), x.narrow(a.axis(x), a.integer(-2, 2), a.size())),
    KILN_CALL(reference, any(), x.slice(some_range(a), some_range(a))),
    KILN_CALL(reference, any(), x.slice(a.integer(-2, 2))),
    KILN_CALL(reference, any(), x.unfold(a.axis(x), a.size(), a.size())),
    KILN_CALL(reference, any(), x.diagonal(a.integer(-2, 2), a.axis(x), a.axis(x))),
    KILN_CALL(reference, any(), x.to(a.dtype())),
    KILN_CALL(reference, any(), either(a, x.clone(), x.detach())),
    KILN_CALL(reference, any(), scalar(to_string(x, {.threshold = a.integer(0, 200), .edge_items = a.below(4)}).size())),

    // Writes.
    KILN_CALL(none, any(), (x.fill(a.number()), x)),
    KILN_CALL(none, floats(), (x.assign(a.beside(x)), x)),
    KILN_CALL(none, floats(), x += a.beside(x)),
    KILN_CALL(none, floats(), x *= x.flip(a.axis(x))),
    KILN_CALL(none, floats(2), (x(a.integer(-1, 1), a.integer(-1, 1)) = a.number(), x)),

    // Element-wise.
    KILN_CALL(reference, floats(), x + a.beside(x)),
    KILN_CALL(reference, floats(), x * a.beside(x)),
    KILN_CALL(reference, floats(), a.beside(x) / x),
    KILN_CALL(reference, floats(), x * a.number() - a.number()),
    KILN_CALL(reference, floats(), either(a, maximum(x, a.beside(x)), x % a.number())),
    KILN_CALL(reference, floats(), either(a, pow(x, a.number()), atan2(x, a.beside(x)))),
    KILN_CALL(reference, floats(), a.one_of({relu(x), tanh(x), exp(x), log(x), sqrt(x), sin(x), erf(x), round(x), -x})),
    KILN_CALL(reference, floats(), a.one_of({gelu(x), silu(x), mish(x), elu(x), softplus(x), hard_swish(x), log_sigmoid(x)})),
    KILN_CALL(reference, floats(), where(x > a.number(), x, a.beside(x))),
    KILN_CALL(reference, floats(), lerp(clamp(x, a.number()), a.beside(x), a.number())),
    KILN_CALL(reference, ints(), a.one_of({x + x, x * a.integer(-3, 3), x << a.integer(0, 70), x >> a.integer(0, 70), ~x, abs(x)})),
    KILN_CALL(reference, ints(), either(a, x / a.integer(-3, 3), x % a.integer(-3, 3))),
    KILN_CALL(reference, ints(), either(a, pow(x, a.ints()), x / a.ints())),
    KILN_ANY_KIND(either(a, t < a.integer(-3, 3), t == a.number())),

    // Reductions, scans and order.
    KILN_ANY_KIND(sum(t, a.axis(t), keepdim)),
    KILN_ANY_KIND(a.flag() ? AnyTensor(sum(t)) : AnyTensor(sum(t, {a.axis(t), a.axis(t)}))),
    KILN_ANY_KIND(either(a, max(t, a.axis(t)), min(t, a.axis(t)))),
    KILN_ANY_KIND(either(a, argmax(t, a.axis(t)), argmin(t, a.axis(t)))),
    KILN_ANY_KIND(either(a, any(t, a.axis(t)), all(t, a.axis(t)))),
    KILN_CALL(none, floats(), either(a, prod(x, a.axis(x)), cumprod(x, a.axis(x)))),
    KILN_CALL(reference, floats(), a.one_of({mean(x, a.axis(x)), var(x, a.axis(x)), logsumexp(x, a.axis(x))})),
    KILN_CALL(reference, floats(), norm(x, a.axis(x), {.p = a.number()})),
    KILN_CALL(reference, floats(), median(x, a.axis(x))),
    KILN_ANY_KIND(cumsum(t, a.axis(t))),
    KILN_ANY_KIND(cummax(t, a.axis(t)).values),
    KILN_ANY_KIND(sort(t, a.axis(t), {.descending = a.flag()}).values),
    KILN_ANY_KIND(topk(t, a.size(), a.axis(t), {.largest = a.flag()}).indices),
    KILN_ANY_KIND(unique(t).inverse),
    KILN_CALL(reference, floats(), searchsorted(sort(x).values, a.beside(x), {.right = a.flag()})),

    // Indexing and joining.
    KILN_ANY_KIND(gather(t, -1, a.indices(within(a, t), t.dim(-1)))),
    KILN_ANY_KIND(take(t, a.axis(t), a.indices(Shape{a.size()}, 2))),
    KILN_ANY_KIND(gather_nd(t, a.indices({a.size(), a.size()}, 2))),
    KILN_ANY_KIND(scatter(t, 0, a.indices(within(a, t), t.dim(0)), t, {.mode = static_cast<ScatterMode>(a.below(4))})),
    KILN_CALL(reference, floats(), index_add(x, -1, a.indices(Shape{x.dim(-1)}, x.dim(-1)), x)),
    KILN_CALL(reference, floats(), scatter_nd(x, a.indices({a.size(), a.size()}, 2), a.number())),
    KILN_CALL(reference, floats(), slice_assign(x, {some_range(a)}, a.number())),
    KILN_CALL(reference, floats(2), embedding(a.indices({a.size(), 3}, x.dim(0)), x, {.padding_index = a.integer(-1, 1)})),
    KILN_ANY_KIND(mask_select(t, a.mask(t.shape()))),
    KILN_ANY_KIND(nonzero(t)),
    KILN_CALL(reference, ints(), one_hot(x % 3, a.size())),
    KILN_ANY_KIND(either(a, cat({t, t}, a.axis(t)), stack({t, t}, a.axis(t)))),
    KILN_ANY_KIND(chunk(t, a.size(), a.axis(t)).back()),
    KILN_ANY_KIND(pad(t, {{a.axis(t), a.integer(-1, 3), a.integer(-1, 3)}}, {.mode = static_cast<PadMode>(a.below(3))})),
    KILN_ANY_KIND(repeat(t, a.size(), a.axis(t))),
    KILN_ANY_KIND(repeat(t, a.indices(Shape{t.dim(0)}, 3), 0)),
    KILN_ANY_KIND(tile(t, {a.size(), a.size()})),
    KILN_ANY_KIND(roll(t, a.integer(-5, 5), a.axis(t))),
    KILN_ANY_KIND(either(a, tril(t, a.integer(-2, 2)), triu(t, a.integer(-2, 2)))),

    // Products and layers.
    KILN_CALL(reference, floats(), matmul(x, a.floats({x.dim(-1), a.one_of({1, 3, 17, 70})}))),
    KILN_CALL(reference, floats(2), matmul(a.floats({a.size(), a.one_of({1, 7, 20}), x.dim(0)}), x)),
    KILN_CALL(reference, floats(2), linear(a.floats({a.one_of({1, 3, 9}), x.dim(1)}), x, a.floats(Shape{x.dim(0)}))),
    KILN_CALL(reference, ints(), matmul(x, a.indices(Shape{x.dim(-1)}, 9))),
    KILN_CALL(reference, floats(3), einsum("b i j, b j k -> k b", x, a.floats({x.dim(0), x.dim(-1), a.size()}))),
    KILN_CALL(reference, floats(), a.one_of({softmax(x, a.axis(x)), log_softmax(x, a.axis(x)), quiet_softmax(x, a.axis(x))})),
    KILN_CALL(reference, floats(), layer_norm(x, a.floats(Shape{x.dim(-1)}), a.floats(Shape{x.dim(-1)}), {.epsilon = 0.1})),
    KILN_CALL(reference, floats(), rms_norm(x, {.epsilon = a.number(), .trailing_axes = a.size()})),
    KILN_CALL(reference, floats(), group_norm(x, a.size(), {.epsilon = 0.1})),
    KILN_CALL(reference, floats(), batch_norm(x, a.floats(Shape{x.dim(1)}).detach(), ones({x.dim(1)}), {.training = a.flag(), .epsilon = 0.1}).output),
    KILN_CALL(reference, floats(4), convolved(a, x, false)),
    KILN_CALL(reference, floats(4), convolved(a, x, true)),
    KILN_CALL(reference, floats(3), conv1d(x, a.floats({a.size(), x.dim(1), a.size()}), {.dilation = a.size(), .same = true})),
    KILN_CALL(reference, floats(4), max_pool2d(x, {a.size(), a.size()}, {.stride = a.size(), .padding = a.integer(0, 1), .dilation = a.size(), .ceil_mode = a.flag()})),
    KILN_CALL(reference, floats(3), max_pool1d_with_indices(x, a.size(), {.padding = a.integer(0, 1)}).indices),
    KILN_CALL(reference, floats(4), avg_pool2d(x, a.size(), {.stride = a.size(), .padding = a.integer(0, 1), .ceil_mode = a.flag(), .count_include_pad = a.flag()})),
    KILN_CALL(reference, floats(4), either(a, adaptive_avg_pool2d(x, {a.size(), 2}), adaptive_max_pool2d(x, {2, a.size()}))),
    KILN_CALL(reference, floats(4), max_pool3d(x, {a.size(), a.size(), a.size()}, {.stride = a.size(), .padding = a.integer(0, 1), .dilation = a.size(), .ceil_mode = a.flag()})),
    KILN_CALL(reference, floats(4), max_pool3d_with_indices(x, {a.size(), a.size(), a.size()}, {.stride = a.size()}).indices),
    KILN_CALL(reference, floats(4), avg_pool3d(x, a.size(), {.stride = a.size(), .padding = a.integer(0, 1), .ceil_mode = a.flag(), .count_include_pad = a.flag()})),
    KILN_CALL(reference, floats(4), either(a, adaptive_avg_pool3d(x, {a.size(), 2, 1}), adaptive_max_pool3d(x, {1, 2, a.size()}))),
    KILN_CALL(reference, floats(4), refolded(a, x)),
    KILN_CALL(reference, floats(), overlap_add(x, a.axis(x), a.size())),
    KILN_CALL(reference, floats(4), interpolate(x, {.size = {a.size(), a.size()}, .mode = some_interpolation(a), .align_corners = a.flag(), .antialias = a.flag()})),
    KILN_CALL(reference, floats(4), interpolate(x, {.scale_factor = a.number(), .mode = some_interpolation(a)})),
    KILN_CALL(reference, floats(4), grid_sample(x, a.floats({x.dim(0), a.size(), 2, 2}) * a.number(), {.mode = some_interpolation(a), .padding = static_cast<GridPadding>(a.below(3))})),
    KILN_CALL(reference, floats(3), attended(a, x)),
    KILN_CALL(reference, floats(), turned(a, x, a.one_of({0, 9, -3, 1 << 30}))),
    KILN_CALL(none, floats(), turned(a, x, a.integer(0, 9))),
    KILN_CALL(reference, floats(3), cached(a, x)),
    KILN_CALL(reference, floats(2), cross_entropy(x, a.indices(Shape{x.dim(0)}, x.dim(1)), {.label_smoothing = a.number()})),
    KILN_CALL(reference, floats(), either(a, huber_loss(x, a.beside(x)), binary_cross_entropy_with_logits(x, a.beside(x)))),
    KILN_CALL(reference, floats(3), aligned(a, x)),
    KILN_CALL(reference, floats(), dropout(x, a.number(), {.generator = a.generator()})),
    KILN_CALL(none, floats(), categorical(abs(x), a.size(), {.replacement = a.flag(), .generator = a.generator()})),
    KILN_CALL(reference, floats(), checkpoint([](const Floats& t) { return softmax(t * t, -1); }, x)),

    // Complex numbers.
    KILN_CALL(reference, complexes(), a.one_of({real(x), imag(x), conj(x), abs(x), angle(x), as_real(x)})),
    KILN_CALL(reference, floats(), as_complex(stack({x, x * x}, -1))),
    KILN_CALL(reference, complexes(), a.one_of({x + a.beside(real(x).as<dynamic>()), x * conj(x), x / std::complex{a.number(), a.number()}})),
    KILN_CALL(reference, complexes(), a.one_of({exp(x), log(x), sqrt(x), tanh(x), pow(x, a.number())})),
    KILN_CALL(reference, complexes(), matmul(x, either(a, x.slice(0), x.transpose()))),
    KILN_CALL(reference, complexes(), fft::fft(x, {.axis = a.axis(x)})),
    KILN_CALL(none, complexes(), (x.assign(conj(x.flip(a.axis(x)))), x)),
    KILN_CALL(none, complexes(), x *= x.flip(a.axis(x))),

    // Quantization.
    KILN_CALL(reference, floats(), quantize(in_blocks(a, x), a.scheme())),
    KILN_CALL(reference, floats(), fake_quantize(in_blocks(a, x), a.scheme(), {.percentile = a.one_of({100.0, 90.0})})),
    KILN_CALL(reference, floats(), joined_codes(a, x)),
    KILN_CALL(none, floats(), part_of(a, x.dtype() == DType::qfloat ? x : quantize(x, a.scheme()))),
};
// clang-format on

#undef KILN_ANY_KIND
#undef KILN_CALL

}  // namespace

std::span<const Call> calls() { return all_calls; }

}  // namespace kiln::fuzz
