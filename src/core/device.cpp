// Parsing and printing devices, and the error for operands on different ones.
#include "kiln/device.h"

#include <charconv>
#include <ostream>

#include "core/fail.h"
#include "core/same_device.h"

namespace kiln {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu();
  const std::string_view name = text.substr(0, text.find(':'));
  const std::string_view digits = name == text ? "0" : text.substr(name.size() + 1);
  int index = -1;
  const char* stop = std::from_chars(digits.data(), digits.data() + digits.size(), index).ptr;
  if ((name != "cuda" && name != "opencl") || index < 0 || stop != digits.data() + digits.size()) {
    detail::fail<ValueError>(R"(Device::parse: {:?} is not of the form "cpu", "cuda:0" or "opencl:0")", text);
  }
  return name == "cuda" ? cuda(index) : opencl(index);
}

std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return fmt::format("{}:{}", device.type() == DeviceType::cuda ? "cuda" : "opencl", device.index());
}

std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

void detail::throw_mixed_devices(const char* operation, Device a, Device b) {
  fail<DeviceError>("{}: one tensor is on {} and another on {}; move one with to(device)", operation, to_string(a),
                    to_string(b));
}

}  // namespace kiln
