// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the distributions drawn from it. A *block* is the four
// 32-bit words of one counter. The seed is the key, and a block's offset in the stream is the lower half of its
// counter.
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

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t batch_blocks = 64;

/// Word `w` of block `i` is `words[w][i]`, so that the loops over blocks vectorize.
struct Batch {
  alignas(64) std::uint32_t words[4][batch_blocks];
};

void philox(std::uint64_t seed, std::uint64_t offset, Batch& batch) {
  for (std::int64_t i = 0; i < batch_blocks; ++i) {
    const std::uint64_t counter = offset + static_cast<std::uint64_t>(i);
    auto word0 = static_cast<std::uint32_t>(counter);
    auto word1 = static_cast<std::uint32_t>(counter >> 32);
    std::uint32_t word2 = 0;
    std::uint32_t word3 = 0;
    KILN_UNROLLED
    for (std::uint32_t round = 0; round < 10; ++round) {
      const std::uint64_t first = std::uint64_t{0xD251'1F53} * word0;
      const std::uint64_t second = std::uint64_t{0xCD9E'8D57} * word2;
      word0 =
          static_cast<std::uint32_t>(second >> 32) ^ word1 ^ (static_cast<std::uint32_t>(seed) + round * 0x9E37'79B9);
      word2 = static_cast<std::uint32_t>(first >> 32) ^ word3 ^
              (static_cast<std::uint32_t>(seed >> 32) + round * 0xBB67'AE85);
      word1 = static_cast<std::uint32_t>(second);
      word3 = static_cast<std::uint32_t>(first);
    }
    batch.words[0][i] = word0;
    batch.words[1][i] = word1;
    batch.words[2][i] = word2;
    batch.words[3][i] = word3;
  }
}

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
    philox(state.seed, offset, batch);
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
