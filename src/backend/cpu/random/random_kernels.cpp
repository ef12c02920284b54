// The distributions that are drawn from the stream of philox-inl.h.
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "backend/cpu/random/random_kernels.h"
#include "backend/cpu/simd/highway_config.h"
#include "core/dtype/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/random/random_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/random/philox-inl.h"
#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t batch_blocks = 64;

/// Word `w` of block `i` is `words[w][i]`, so that the loops over blocks vectorize.
struct Batch {
  alignas(64) std::uint32_t words[4][batch_blocks];
};

void to_uniform_floats(Batch& batch) {
  for (auto& row : batch.words) {
    for (std::uint32_t& word : row) {
      word = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F);
    }
  }
}

/// Applies the Box-Muller transform to each pair of words. The first word gives the radius. The low 30 bits of the
/// second give an angle within 45 degrees of the x axis, and its top two bits mirror that angle into one of the four
/// quarters of the circle.
void to_normal_floats(Batch& batch) {
  const Tag<std::int32_t> integers;
  const Tag<float> floats;
  for (int pair = 0; pair < 4; pair += 2) {
    for (std::int64_t i = 0; i < batch_blocks; i += lanes<float>) {
      std::uint32_t* first = batch.words[pair] + i;
      std::uint32_t* second = batch.words[pair + 1] + i;
      const Floats magnitude = hn::ConvertTo(floats, hn::BitCast(integers, hn::ShiftRight<1>(load(first))));
      const Floats radius =
          hn::Sqrt(splat(-2.0F) * logarithm(split_normal((magnitude + splat(0.5F)) * splat(0x1p-31F))));

      const Integers bits = hn::BitCast(integers, load(second));
      const Floats angle = hn::ConvertTo(floats, hn::ShiftLeft<2>(bits)) * splat(std::numbers::pi_v<float> * 0x1p-33F);
      const Floats signed_radius = hn::Xor(radius, hn::And(from_bits(bits), hn::SignBit(floats)));
      const Floats along = signed_radius * small_cosine(angle);
      const Floats across = signed_radius * small_sine(angle);
      const auto mirrored = hn::RebindMask(floats, hn::TestBit(bits, splat(1 << 30)));
      store(hn::BitCast(Tag<std::uint32_t>(), hn::IfThenElse(mirrored, across, along)), first);
      store(hn::BitCast(Tag<std::uint32_t>(), hn::IfThenElse(mirrored, along, across)), second);
    }
  }
}

/// Converts each block of 128 bits into two doubles.
void to_doubles(Distribution distribution, Batch& batch) {
  for (std::int64_t i = 0; i < batch_blocks; ++i) {
    double values[2];
    for (int word = 0; word < 4; word += 2) {
      const std::uint64_t bits = std::uint64_t{batch.words[word + 1][i]} << 32 | batch.words[word][i];
      values[word / 2] = static_cast<double>(bits >> 11) * 0x1p-53;
    }
    if (distribution == Distribution::normal) {
      const double radius = std::sqrt(-2 * std::log(1 - values[0]));
      const double angle = 2 * std::numbers::pi * values[1];
      values[0] = radius * std::cos(angle);
      values[1] = radius * std::sin(angle);
    }
    for (int word = 0; word < 4; ++word) {
      batch.words[word][i] =
          static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(values[word / 2]) >> (word % 2 * 32));
    }
  }
}

void fill(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count, std::byte* out) {
  static_assert(std::endian::native == std::endian::little, "a 64-bit value is stored as two words, the low one first");
  const auto bytes = static_cast<std::size_t>(count * element_size(dtype));
  std::uint64_t offset = state.offset;
  for (std::size_t done = 0; done < bytes; done += sizeof(Batch), offset += batch_blocks) {
    Batch batch;
    philox_blocks(
        state.seed, batch_blocks, [&](std::int64_t i) { return offset + static_cast<std::uint64_t>(i); }, batch.words);
    if (dtype == DType::f64) to_doubles(distribution, batch);
    if (dtype == DType::f32) (distribution == Distribution::uniform ? to_uniform_floats : to_normal_floats)(batch);

    std::uint32_t blocks[batch_blocks][4];
    for (std::int64_t i = 0; i < batch_blocks; ++i) {
      for (int word = 0; word < 4; ++word) blocks[i][word] = batch.words[word][i];
    }
    std::memcpy(out + done, blocks, HWY_MIN(sizeof(blocks), bytes - done));
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(fill);

void fill_random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                 std::byte* out) {
  HWY_DYNAMIC_DISPATCH(fill)(distribution, state, dtype, count, out);
}

}  // namespace kiln::detail::cpu
#endif
