// The names of C++ types, which the system's ABI encodes.
#pragma once

#include <string>
#include <typeinfo>

namespace kiln::detail {

/// As a program would spell it, with its namespaces.
std::string type_name(const std::type_info& type);

}  // namespace kiln::detail
