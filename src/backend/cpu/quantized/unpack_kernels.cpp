// Unpacks and dequantizes contiguous elements of each quantized format, and widens f16 and bf16.
#include "backend/cpu/quantized/unpack_kernels.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/simd/highway_config.h"
#include "core/quantization/block_formats.h"
#include "core/quantization/scheme.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/quantized/unpack_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The number of levels that are unpacked into a buffer before they are scaled.
constexpr std::int64_t chunk = 1024;

/// The input is prefetched this many bytes ahead. Otherwise memory would be idle while a chunk is scaled.
constexpr std::int64_t unpack_distance = 2048;

const std::uint8_t* bytes_of(const Array& array) { return reinterpret_cast<const std::uint8_t*>(array.memory); }

/// Computes `scale * (level - zero)`, plus `offset` if `HasOffset`. The subtraction is exact.
template <bool HasOffset>
HWY_INLINE void scale_levels(const std::uint8_t* levels, std::int64_t count, int zero, float scale, float offset,
                             float* out) {
  const hn::Rebind<std::uint8_t, Tag<float>> bytes;
  std::int64_t i = 0;
  for (; i + lanes<float> <= count; i += lanes<float>) {
    const auto codes = hn::PromoteTo(Tag<std::int32_t>(), hn::LoadU(bytes, levels + i)) - splat<std::int32_t>(zero);
    const Vector<float> scaled = hn::ConvertTo(Tag<float>(), codes) * splat(scale);
    store<float>(HasOffset ? scaled + splat(offset) : scaled, out + i);
  }
  for (; i < count; ++i) {
    const float scaled = static_cast<float>(levels[i] - zero) * scale;
    out[i] = HasOffset ? scaled + offset : scaled;
  }
}

/// The `UnpackKernels` of one of GGUF's block formats.
template <class Format>
struct Blocks {
  static constexpr std::int64_t spans = Format::values / Format::span;

  /// Calls `Whole` on whole blocks, at most one chunk at a time. A block that is only partly wanted goes through a
  /// buffer.
  template <class T, void (*Whole)(const std::uint8_t*, std::int64_t, T*)>
  static void read(const Array& array, std::int64_t first, std::int64_t count, T* out) {
    while (count > 0) {
      const std::uint8_t* block = bytes_of(array) + first / Format::values * Format::bytes;
      const std::int64_t skipped = first % Format::values;
      std::int64_t done = std::min(count, chunk) / Format::values * Format::values;
      if (skipped == 0 && done > 0) {
        Whole(block, done / Format::values, out);
      } else {
        T all[Format::values];
        Whole(block, 1, all);
        done = std::min(count, Format::values - skipped);
        std::copy_n(all + skipped, done, out);
      }
      first += done;
      count -= done;
      out += done;
    }
  }

  HWY_FLATTEN static void whole_levels(const std::uint8_t* blocks, std::int64_t count, std::uint8_t* out) {
    for (std::int64_t i = 0; i < count; ++i) Format::read_levels(blocks + i * Format::bytes, out + i * Format::values);
  }

  HWY_FLATTEN static void whole_scales(const std::uint8_t* __restrict blocks, std::int64_t count,
                                       float* __restrict scales, float* __restrict offsets) {
    for (std::int64_t i = 0; i < count; ++i) {
      Format::read_scales(blocks + i * Format::bytes, scales + i * spans,
                          Format::has_offsets ? offsets + i * spans : nullptr);
    }
  }

  static void whole_values(const std::uint8_t* blocks, std::int64_t count, float* out) {
    HWY_ALIGN std::uint8_t levels[chunk];
    float scales[chunk / Format::span];
    float offsets[chunk / Format::span];
    whole_levels(blocks, count, levels);
    whole_scales(blocks, count, scales, offsets);
    for (std::int64_t s = 0; s < count * spans; ++s) {
      prefetch(blocks, unpack_distance + s * Format::bytes / spans);
      scale_levels<Format::has_offsets>(levels + s * Format::span, Format::span, Format::bias, scales[s],
                                        Format::has_offsets ? offsets[s] : 0, out + s * Format::span);
    }
  }

  static void read_scales(const Array& array, std::int64_t first, std::int64_t count, float* scales, float* offsets) {
    whole_scales(bytes_of(array) + first / Format::values * Format::bytes, count / Format::values, scales, offsets);
  }

  static constexpr UnpackKernels kernels = {read<float, whole_values>, read<std::uint8_t, whole_levels>, read_scales};
};

void byte_levels(const Array& array, std::int64_t first, std::int64_t count, std::uint8_t* __restrict out) {
  const std::uint8_t* __restrict codes = bytes_of(array) + first;
  for (std::int64_t i = 0; i < count; ++i) out[i] = codes[i] ^ 0x80;
}

void nibble_levels(const Array& array, std::int64_t first, std::int64_t count, std::uint8_t* __restrict out) {
  const std::uint8_t* __restrict pairs = bytes_of(array) + first / 2;
  if (first % 2 != 0 && count > 0) {
    *out++ = (*pairs++ >> 4) ^ 8;
    --count;
  }
  for (std::int64_t i = 0; i < count / 2; ++i) {
    const auto both = static_cast<std::uint16_t>(((pairs[i] | (pairs[i] << 4)) & 0x0F0F) ^ 0x0808);
    std::memcpy(out + 2 * i, &both, sizeof both);
  }
  if (count % 2 != 0) out[count - 1] = (pairs[count / 2] & 15) ^ 8;
}

/// Scales `count` levels that are whole runs of a multiple of 32 each. `zero_points` may be null.
HWY_NOINLINE void scale_runs(const std::uint8_t* levels, std::int64_t count, std::int64_t run, int bias,
                             const float* scales, const std::int8_t* zero_points, float* out) {
  for (std::int64_t i = 0, index = 0; i < count; ++index) {
    const int zero = zero_points != nullptr ? bias + zero_points[index] : bias;
    const float scale = scales[index];
    const std::int64_t end = i + run;
#pragma GCC unroll 1
    do {
      scale_levels<false>(levels + i, 32, zero, scale, 0, out + i);
      i += 32;
    } while (i < end);
  }
}

template <auto ReadLevels>
void widen_integers(const Array& array, std::int64_t first, std::int64_t count, float* out) {
  const QuantizationParameters& parameters = *array.quantization;
  const auto* scales = reinterpret_cast<const float*>(parameters.scales->data());
  const auto* zero_points =
      parameters.zero_points ? reinterpret_cast<const std::int8_t*>(parameters.zero_points->data()) : nullptr;
  std::int64_t index = first / parameters.run % parameters.count;
  std::int64_t left_of_run = parameters.run - first % parameters.run;
  HWY_ALIGN std::uint8_t levels[chunk];
  for (std::int64_t done = 0; done < count; done += chunk) {
    const std::int64_t length = std::min(chunk, count - done);
    ReadLevels(array, first + done, length, levels);
    const std::int64_t end = parameters.format.bytes_for(first + done + length);
    for (std::int64_t byte = parameters.format.bytes_for(first + done); byte < end; byte += cache_line)
      prefetch(bytes_of(array), unpack_distance + byte);
    std::int64_t i = 0;
    // Small blocks would spend most of their time on the choices below.
    if (parameters.run % 32 == 0 && left_of_run == parameters.run) {
      const std::int64_t runs = std::min(length / parameters.run, parameters.count - index);
      i = runs * parameters.run;
      scale_runs(levels, i, parameters.run, parameters.format.bias, scales + index,
                 zero_points != nullptr ? zero_points + index : nullptr, out + done);
      index = index + runs == parameters.count ? 0 : index + runs;
    }
    while (i < length) {
      // If each index of the last axis has its own scale, the scales advance together with the codes.
      const bool runs_along = parameters.run == 1;
      const std::int64_t part = std::min(length - i, runs_along ? parameters.count - index : left_of_run);
      const int bias = parameters.format.bias;
      if (runs_along) {
        for (std::int64_t j = 0; j < part; ++j) {
          const int zero = zero_points != nullptr ? bias + zero_points[index + j] : bias;
          out[done + i + j] = static_cast<float>(levels[i + j] - zero) * scales[index + j];
        }
        index += part;
      } else {
        const int zero = zero_points != nullptr ? bias + zero_points[index] : bias;
        scale_levels<false>(levels + i, part, zero, scales[index], 0, out + done + i);
        left_of_run -= part;
        if (left_of_run == 0) {
          left_of_run = parameters.run;
          ++index;
        }
      }
      if (index == parameters.count) index = 0;
      i += part;
    }
  }
}

template <class Half>
void widen_halves(const Array& array, std::int64_t first, std::int64_t count, float* out) {
  const auto* halves = reinterpret_cast<const std::uint16_t*>(array.memory) + first;
  constexpr bool is_f16 = std::is_same_v<Half, hwy::float16_t>;
  std::int64_t i = 0;
  // Without an instruction for it, Highway 1.0 converts f16's infinities and NaNs to finite numbers.
  if constexpr (is_f16 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON)) {
    const hn::Rebind<Half, Tag<float>> tag;
    for (; i + lanes<float> <= count; i += lanes<float>) {
      store<float>(hn::PromoteTo(Tag<float>(), hn::LoadU(tag, reinterpret_cast<const Half*>(halves + i))), out + i);
    }
  }
  for (; i < count; ++i) out[i] = is_f16 ? from_f16_bits(halves[i]) : from_bf16_bits(halves[i]);
}

UnpackKernels unpack_kernels_for(const Array& array) {
  if (array.dtype == DType::f16) return {widen_halves<hwy::float16_t>, nullptr, nullptr};
  if (array.dtype == DType::bf16) return {widen_halves<hwy::bfloat16_t>, nullptr, nullptr};
  const SchemeFormat& format = array.quantization->format;
  UnpackKernels found = format.bits == 8 ? UnpackKernels{widen_integers<byte_levels>, byte_levels, nullptr}
                                         : UnpackKernels{widen_integers<nibble_levels>, nibble_levels, nullptr};
  block_formats::for_each([&]<class Format>(Format, const char* /*name*/, std::uint32_t gguf_type) {
    if (format.gguf_type == gguf_type) found = Blocks<Format>::kernels;
  });
  return found;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(unpack_kernels_for);

UnpackKernels unpack_kernels(const Array& array) { return HWY_DYNAMIC_DISPATCH(unpack_kernels_for)(array); }

}  // namespace kiln::detail::cpu
#endif
