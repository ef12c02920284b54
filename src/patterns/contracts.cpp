// The assertions about a tensor's shape and dtype.
#include "kiln/contracts.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>

#include "patterns/broken_contract.h"

namespace kiln::detail {
namespace {

/// "[rows=2, cols=1]", where `size_at` gives the size to show beside each name.
std::string named_list(std::span<const NamedSize> names, const auto& size_at) {
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    text += fmt::format("{}{}={}", i > 0 ? ", " : "", names[i].name, size_at(i));
  }
  return fmt::format("[{}]", text);
}

}  // namespace

void check_dims(const Shape& shape, const Shape& expected, const std::source_location& caller) {
  if (shape == expected) return;
  throw_broken_contract(
      fmt::format("Expected tensor to have dimensions {}, but got {}", to_string(expected), to_string(shape)), caller);
}

void check_named_dims(const Shape& shape, const NamedSize* expected, std::size_t count,
                      const std::source_location& caller) {
  const std::span names(expected, count);
  if (std::ranges::equal(shape, names, {}, {}, &NamedSize::size)) return;
  const std::string wanted = named_list(names, [&](std::size_t axis) { return names[axis].size; });
  const std::string found =
      shape.size() == count ? named_list(names, [&](std::size_t axis) { return shape[axis]; }) : to_string(shape);
  throw_broken_contract(fmt::format("Expected dims {}, found {}", wanted, found), caller);
}

void check_dtype(DType dtype, DType expected, const std::source_location& caller) {
  if (dtype == expected) return;
  throw_broken_contract(
      fmt::format("Expected tensor to have dtype {}, but got {}", to_string(expected), to_string(dtype)), caller);
}

}  // namespace kiln::detail
