// The CPU's Philox stream and distributions, with a thread for each block. Bits and uniform values are the same on
// every device, and normal ones differ only by rounding.
#include "backend/gpu/dialect.h"
#include "backend/gpu/launch.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::string_view philox_code = R"(
  const i64 first = THREAD_ID * PER_BLOCK;
  if (first >= count) return;
  const u64 counter = (u64)offset + (u64)THREAD_ID;
  u32 words[4] = {(u32)counter, (u32)(counter >> 32), 0, 0};
  UNROLLED for (u32 turn = 0; turn < 10; ++turn) {
    const u32 a = words[0], c = words[2];
    words[0] = high_product(0xCD9E8D57u, c) ^ words[1] ^ ((u32)seed + turn * 0x9E3779B9u);
    words[2] = high_product(0xD2511F53u, a) ^ words[3] ^ ((u32)((u64)seed >> 32) + turn * 0xBB67AE85u);
    words[1] = 0xCD9E8D57u * c;
    words[3] = 0xD2511F53u * a;
  }
  const u64 halves[2] = {(u64)words[1] << 32 | words[0], (u64)words[3] << 32 | words[2]};
  T drawn[PER_BLOCK];
)";

std::string_view drawing_code(Distribution distribution, DType dtype) {
  if (distribution == Distribution::bits) return "drawn[0] = halves[0]; drawn[1] = halves[1];";
  if (dtype == DType::f64) {
    if (distribution == Distribution::uniform)
      return "for (int i = 0; i < 2; ++i) drawn[i] = (T)(halves[i] >> 11) * 0x1p-53;";
    return R"(
      const T radius = sqrt(-2 * log(1 - (T)(halves[0] >> 11) * 0x1p-53));
      const T angle = 6.283185307179586 * ((T)(halves[1] >> 11) * 0x1p-53);
      drawn[0] = radius * cos(angle);
      drawn[1] = radius * sin(angle);)";
  }
  if (distribution == Distribution::uniform)
    return "for (int i = 0; i < 4; ++i) drawn[i] = (T)(words[i] >> 8) * 0x1p-24f;";
  return R"(
    UNROLLED for (int i = 0; i < 4; i += 2) {
      const u32 bits = words[i + 1];
      const T size = sqrt(-2 * log(((T)(words[i] >> 1) + 0.5f) * 0x1p-31f));
      const T radius = bits >> 31 ? -size : size;
      const T angle = (T)(i32)(bits << 2) * (3.14159274f * 0x1p-33f);
      const T along = radius * cos(angle), across = radius * sin(angle);
      drawn[i] = bits >> 30 & 1 ? across : along;
      drawn[i + 1] = bits >> 30 & 1 ? along : across;
    })";
}

}  // namespace

void GpuBackend::random(Distribution distribution, const Generator::State& state, DType dtype, std::int64_t count,
                        std::byte* out) {
  const std::int64_t per_block = random_block_bytes / element_size(dtype);
  Launch(*this)
      .define("T", type_name(dtype))
      .define("PER_BLOCK", per_block)
      .pointer("T", "out", out)
      .integer("count", count)
      .integer("seed", static_cast<std::int64_t>(state.seed))
      .integer("offset", static_cast<std::int64_t>(state.offset))
      .run(ceil_div(count, per_block),
           fmt::format(
               "{}{}\nUNROLLED for (int i = 0; i < PER_BLOCK; ++i) if (first + i < count) out[first + i] = drawn[i];\n",
               philox_code, drawing_code(distribution, dtype)));
}

}  // namespace kiln::detail::gpu
