// The attributes of a node, apart from its graphs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "onnx/graph/value.h"

namespace kiln::onnx {

using Integers = std::vector<std::int64_t>;

/// Each getter throws `ValueError` if the attribute has another type. One without a default also throws if it is
/// missing, but a missing list is empty.
class Attributes {
 public:
  using Attribute =
      std::variant<std::int64_t, float, std::string, Integers, std::vector<float>, std::vector<std::string>, Value>;
  using Entry = std::pair<std::string, Attribute>;

  void set(std::string name, Attribute attribute);
  bool has(std::string_view name) const;
  const std::vector<Entry>& entries() const { return entries_; }

  std::int64_t integer(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::int64_t otherwise) const;
  bool flag(std::string_view name, bool otherwise = false) const { return integer(name, otherwise) != 0; }
  float number(std::string_view name) const;
  float number(std::string_view name, float otherwise) const;
  std::string_view text(std::string_view name) const;
  std::string_view text(std::string_view name, std::string_view otherwise) const;
  std::span<const std::int64_t> integers(std::string_view name) const;
  std::span<const float> numbers(std::string_view name) const;
  std::span<const std::string> texts(std::string_view name) const;
  /// A tensor, which is on the CPU.
  const Value& value(std::string_view name) const;

  /// The entry of `choices` that a string names. Throws `ValueError` for any other string.
  template <class T>
  T choice(std::string_view name, std::string_view otherwise,
           std::initializer_list<std::pair<std::string_view, T>> choices) const {
    const std::string_view given = text(name, otherwise);
    for (const auto& [key, chosen] : choices) {
      if (key == given) return chosen;
    }
    throw_unknown_choice(name, given);
  }

 private:
  template <class T>
  const T* find(std::string_view name) const;
  template <class T>
  const T& get(std::string_view name) const;
  [[noreturn]] static void throw_unknown_choice(std::string_view name, std::string_view given);

  std::vector<Entry> entries_;
};

}  // namespace kiln::onnx
