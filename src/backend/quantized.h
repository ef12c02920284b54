// Products with quantized weights in integer arithmetic, and quantizing, as they are described to a back end.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/program.h"
#include "core/quantization/scheme.h"

namespace kiln::detail {

/// A product of f32 activations with the transpose of a quantized weight, which is [columns, depth].
struct QuantizedMatmul {
  const Layout& weight;
  const QuantizationParameters& quantization;
};

/// The number of activations that share a scale when they are rounded.
inline constexpr std::int64_t activation_group = 32;

/// The largest span, 32 or 16, such that each row of `weight` divides into spans that have one scale each. It is 0 if
/// neither does, or if the rows are not whole blocks. `weight` is [columns, depth] and not empty.
std::int64_t integer_span(const Layout& weight, const QuantizationParameters& parameters);

/// Whether the products of the rows of two quantized matrices, which are not empty, are each one sum of 32 bits: both
/// have int8 codes in contiguous rows, all of `x` has one scale, and each row of `weight` has one.
bool has_exact_product(const Layout& x, const QuantizationParameters& of_x, const Layout& weight,
                       const QuantizationParameters& of_weight);

/// The outcome of `Backend::encode`. If several apply, it is the last of them.
enum class EncodeStatus : std::uint8_t { done, beyond_f16, not_finite };

}  // namespace kiln::detail
