#include "kiln/random.h"

#include <atomic>
#include <utility>

#include "backend/backend.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln {

Generator::State Generator::advance(std::uint64_t blocks) {
  if (detail::current_observer != nullptr) return detail::current_observer->draw(*this, blocks);
  return {state_.seed, std::atomic_ref(state_.offset).fetch_add(blocks, std::memory_order_relaxed)};
}

Generator& default_generator() {
  constinit static Generator generator;
  return generator;
}

void seed(std::uint64_t value) { default_generator().set_state({.seed = value}); }

namespace detail {
namespace {

AnyTensor draw(const char* operation, Distribution distribution, const Shape& shape, DType dtype,
               const RandomOptions& options) {
  const std::int64_t count = checked_count(operation, shape);
  AnyTensor result = fusion::allocated(shape, dtype, options.device.value_or(default_device()));
  if (count == 0) return result;
  Generator& generator = options.generator != nullptr ? *options.generator : default_generator();
  const auto blocks = static_cast<std::uint64_t>((result.byte_size() + random_block_bytes - 1) / random_block_bytes);
  launch_on(result.device())
      .random(distribution, generator.advance(blocks), dtype, count, fusion::array_of(result).memory);
  return result;
}

}  // namespace

AnyTensor rand(const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("rand", options.dtype, Float);
  AnyTensor values = draw("rand", Distribution::uniform, shape, arithmetic_dtype(dtype), options);
  if (!is_half(dtype)) return values;
  // Cut to the digits that the dtype has, since rounding could give 1.
  const float steps = dtype == DType::f16 ? 0x1p11F : 0x1p8F;
  return (floor(values * steps) / steps).to(dtype).eval();
}

AnyTensor randn(const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("randn", options.dtype, Float);
  return in_dtype(draw("randn", Distribution::normal, shape, arithmetic_dtype(dtype), options), dtype).eval();
}

// The remainder of 64 bits favours no value by more than the range over 2^64.
AnyTensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options) {
  const DType dtype = checked_dtype("randint", options.dtype, Int);
  if (low >= high) fail<ValueError>("randint: there is no integer from {} up to but without {}", low, high);
  check_holds("randint", dtype, low);
  check_holds("randint", dtype, high - 1);
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return (draw("randint", Distribution::bits, shape, DType::u64, options) % range + low).to(dtype).eval();
}

}  // namespace detail

Tensor<1, Int> randperm(detail::Size count, const RandomOptions& options) {
  const DType dtype = detail::checked_dtype("randperm", options.dtype, Int);
  if (count > 0) detail::check_holds("randperm", dtype, count - 1);
  const AnyTensor order = detail::draw("randperm", detail::Distribution::bits, {count}, DType::u64,
                                       {.device = Device::cpu(), .generator = options.generator});
  // Fisher and Yates's shuffle, from the front, so that each random number is used before its place is needed.
  auto* places = reinterpret_cast<std::uint64_t*>(detail::fusion::array_of(order).memory);
  for (std::uint64_t i = 0; std::cmp_less(i, order.size()); ++i) {
    const std::uint64_t other = places[i] % (i + 1);
    places[i] = places[other];
    places[other] = i;
  }
  return detail::typed<1, Int>(detail::placed(order.to(dtype).eval(), options.device));
}

}  // namespace kiln
