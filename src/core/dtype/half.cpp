// The conversions of the public 16-bit float types.
#include "kiln/half.h"

#include "core/dtype/half_bits.h"

namespace kiln {

Float16::Float16(float value) : bits(detail::f16_bits_from(value)) {}

Float16::operator float() const { return detail::from_f16_bits(bits); }

BFloat16::BFloat16(float value) : bits(detail::bf16_bits_from(value)) {}

BFloat16::operator float() const { return detail::from_bf16_bits(bits); }

}  // namespace kiln
