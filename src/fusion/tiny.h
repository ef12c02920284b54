// Operations on so few elements that recording and lowering them would cost more than computing them.
#pragma once

#include <cstdint>
#include <span>

#include "fusion/fusion.h"
#include "fusion/limits.h"

namespace kiln::detail::fusion {

/// A GPU's launch costs more than deferring, whatever the size.
inline bool is_tiny(std::int64_t count, Device device) { return count <= tiny_elements && device == Device::cpu(); }

/// Runs a tiny operation without an expression or a program. It returns no tensor if an operand is pending, or needs
/// conversion or gathering.
AnyTensor apply_directly(const Signature& signature, std::span<const Operand> operands, std::int64_t count);

}  // namespace kiln::detail::fusion
