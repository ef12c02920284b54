#include "kiln/device.h"

#include <ostream>

namespace kiln {

std::string to_string(Device /*device*/) { return "cpu"; }

std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

}  // namespace kiln
