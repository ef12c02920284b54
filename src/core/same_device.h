// The check that operands are on one device, since no operation moves a tensor to another by itself.
#pragma once

#include "kiln/device.h"

namespace kiln::detail {

[[noreturn]] void throw_mixed_devices(const char* operation, Device a, Device b);

inline void check_same_device(const char* operation, Device a, Device b) {
  if (a != b) [[unlikely]] {
    throw_mixed_devices(operation, a, b);
  }
}

}  // namespace kiln::detail
