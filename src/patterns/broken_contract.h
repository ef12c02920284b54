// Throwing a `ContractError` that points at the user's code.
#pragma once

#include <source_location>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail {

[[noreturn]] inline void throw_broken_contract(std::string_view message, const std::source_location& caller) {
  fail<ContractError>("{} at {}:{}", message, caller.file_name(), caller.line());
}

}  // namespace kiln::detail
