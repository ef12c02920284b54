// Random tensors: rand, randn, randint and randperm.
#include "kiln/random.h"

#include <atomic>
#include <numbers>
#include <utility>

#include "backend/backend.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/complex.h"
#include "ops/checks.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"
#include "ops/random/thread_generator.h"
#include "ops/transfer.h"

namespace kiln {

Generator::State Generator::advance(std::uint64_t blocks) {
  if (detail::current_context.observer != nullptr) return detail::current_context.observer->draw(*this, blocks);
  return {state_.seed, std::atomic_ref(state_.offset).fetch_add(blocks, std::memory_order_relaxed)};
}

Generator& default_generator() {
  constinit static Generator generator;
  return detail::thread_generator != nullptr ? *detail::thread_generator : generator;
}

void seed(std::uint64_t value) { default_generator().set_state({.seed = value}); }

namespace detail {
namespace {

/// Random values, and the position in the stream where they begin.
struct Drawn {
  AnyTensor values;
  Generator::State start = {};
};

Drawn draw(const char* operation, Distribution distribution, const Shape& shape, DType dtype,
           const RandomOptions& options) {
  checked_count(operation, shape);
  const Device device = options.device.value_or(default_device());
  backend_for(device);  // It must be present, although the draw may wait.
  const std::int64_t bytes = bytes_for(shape, dtype);
  if (bytes == 0) return {fusion::allocated(shape, dtype, device)};
  Generator& generator = options.generator != nullptr ? *options.generator : default_generator();
  const Generator::State start = generator.advance(static_cast<std::uint64_t>((bytes - 1) / random_block_bytes + 1));
  return {fusion::drawn(distribution, start, shape, dtype, device), start};
}

/// `values` in `dtype`. The first pass that reads the result stores it, and so frees the wider values.
AnyTensor narrowed_draw(const AnyTensor& values, DType dtype) {
  AnyTensor result = values.to(dtype);
  fusion::keep(result);
  return result;
}

/// The upper 64 bits of the product of each u64 in `x` with `factor`.
AnyTensor high_product(const AnyTensor& x, std::uint64_t factor) {
  constexpr std::uint64_t low_bits = 0xFFFF'FFFF;
  const auto upper = [](const AnyTensor& value) { return binary(Op::shift_right, value, 32); };
  const AnyTensor low = x & low_bits;
  const AnyTensor high = upper(x);
  const AnyTensor middle = high * (factor & low_bits) + upper(low * (factor & low_bits));
  return high * (factor >> 32) + upper(middle) + upper(low * (factor >> 32) + (middle & low_bits));
}

/// Turns 64 random bits into an integer below `range`, which is their remainder unless they fall in the last,
/// incomplete multiple of the range. Those bits are rejected, and a fraction of 128 other bits, times the range, takes
/// their place. That favours no value by more than 2^-64, and needs no loop that would wait for a GPU.
AnyTensor uniform_below(const Drawn& bits, std::uint64_t range) {
  AnyTensor remainders = bits.values % range;
  const std::uint64_t incomplete = (0 - range) % range;
  // Up to this range, remainders favour no value by more than 2^-32.
  if (range <= std::uint64_t{1} << 32 || incomplete == 0 || bits.values.size() == 0) return remainders;
  const AnyTensor rejected = bits.values >= 0 - incomplete;
  if (can_inspect(rejected) && !reduce_all(ReduceOp::any, rejected).item<bool>()) return remainders;

  // The other bits come from the same position under other keys, so the generator does not advance for them.
  const auto other_bits = [&](std::uint64_t key) {
    return fusion::drawn(Distribution::bits, {bits.start.seed ^ key, bits.start.offset}, bits.values.shape(),
                         DType::u64, bits.values.device());
  };
  const AnyTensor high = other_bits(0x243F'6A88'85A3'08D3);
  const AnyTensor from_low = high_product(other_bits(0x1319'8A2E'0370'7344), range);
  const AnyTensor carry = (high * range + from_low < from_low).to(DType::u64);
  return where(rejected, high_product(high, range) + carry, remainders);
}

/// Draws the two parts of each element one after the other, and multiplies them by `scale`.
AnyTensor complex_draw(const char* operation, Distribution distribution, double scale, const Shape& shape,
                       const RandomOptions& options) {
  const DType dtype = real_dtype(checked_dtype(operation, options.dtype, Complex));
  const AnyTensor pairs = draw(operation, distribution, {checked_count(operation, shape), 2}, dtype, options).values;
  return as_complex(scale == 1 ? pairs : pairs * scale).reshape(shape);
}

}  // namespace

AnyTensor rand(const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("rand", options.dtype, Float);
  AnyTensor values = draw("rand", Distribution::uniform, shape, arithmetic_dtype(dtype), options).values;
  if (!is_half(dtype)) return values;
  // Cut to the digits that the dtype has, since rounding could give 1.
  const float steps = dtype == DType::f16 ? 0x1p11F : 0x1p8F;
  return narrowed_draw(floor(values * steps) / steps, dtype);
}

AnyTensor randn(const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("randn", options.dtype, Float);
  AnyTensor values = draw("randn", Distribution::normal, shape, arithmetic_dtype(dtype), options).values;
  return is_half(dtype) ? narrowed_draw(values, dtype) : values;
}

AnyTensor complex_rand(const Shape& shape, const RandomOptions& options) {
  return complex_draw("rand", Distribution::uniform, 1, shape, options);
}

AnyTensor complex_randn(const Shape& shape, const RandomOptions& options) {
  return complex_draw("randn", Distribution::normal, std::numbers::sqrt2 / 2, shape, options);
}

AnyTensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("randint", options.dtype, Int);
  if (low >= high) fail<ValueError>("randint: there is no integer from {} up to but without {}", low, high);
  check_holds("randint", dtype, low);
  check_holds("randint", dtype, high - 1);
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const Drawn bits = draw("randint", Distribution::bits, shape, DType::u64, options);
  return (uniform_below(bits, range) + low).to(dtype).eval();
}

}  // namespace detail

Tensor<1, Int> randperm(detail::Size count, const RandomOptions& options) {
  const DType dtype = detail::checked_dtype("randperm", options.dtype, Int);
  if (count > 0) detail::check_holds("randperm", dtype, count - 1);
  const AnyTensor order = detail::draw("randperm", detail::Distribution::bits, {count}, DType::u64,
                                       {.device = Device::cpu(), .generator = options.generator})
                              .values;
  // Fisher and Yates's shuffle, from the front, so that each random number is used before its element is overwritten.
  auto* indices = reinterpret_cast<std::uint64_t*>(detail::fusion::array_of(order).memory);
  for (std::uint64_t i = 0; std::cmp_less(i, order.size()); ++i) {
    const std::uint64_t other = indices[i] % (i + 1);
    indices[i] = indices[other];
    indices[other] = i;
  }
  return detail::typed<1, Int>(detail::on_device(order.to(dtype).eval(), options.device));
}

}  // namespace kiln
