/// \file
/// Where a tensor's elements live.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace kiln {

/// A processor and its memory. The default is the CPU.
class Device {
 public:
  constexpr Device() = default;

  static constexpr Device cpu() { return {}; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  enum class Type : std::uint8_t { cpu };

  Type type_ = Type::cpu;
};

/// "cpu".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace kiln
