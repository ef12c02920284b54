// Writing out an operand that is broadcast along short runs, such as a bias over small images.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Writes `length` copies of each of `count` elements that are `stride` apart.
using RepeatKernel = void (*)(const std::uint32_t* from, std::int64_t stride, std::int64_t count, std::int64_t length,
                              std::uint32_t* to);
RepeatKernel repeat_kernel();

}  // namespace kiln::detail::cpu
