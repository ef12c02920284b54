#include "onnx/graph/attributes.h"

#include <algorithm>

#include "io/common/errors.h"

namespace kiln::onnx {

template <class T>
const T* Attributes::find(std::string_view name) const {
  const auto entry = std::ranges::find(entries_, name, &Entry::first);
  if (entry == entries_.end()) return nullptr;
  const T* found = std::get_if<T>(&entry->second);
  if (found == nullptr) detail::fail<ValueError>("the attribute {} has the wrong type", name);
  return found;
}

template <class T>
const T& Attributes::get(std::string_view name) const {
  const T* found = find<T>(name);
  if (found == nullptr) detail::fail<ValueError>("the attribute {} is missing", name);
  return *found;
}

void Attributes::set(std::string name, Attribute attribute) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
  entries_.emplace_back(std::move(name), std::move(attribute));
}

bool Attributes::has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::first) != entries_.end();
}

std::int64_t Attributes::integer(std::string_view name) const { return get<std::int64_t>(name); }

std::int64_t Attributes::integer(std::string_view name, std::int64_t otherwise) const {
  const auto* found = find<std::int64_t>(name);
  return found != nullptr ? *found : otherwise;
}

float Attributes::number(std::string_view name) const { return get<float>(name); }

float Attributes::number(std::string_view name, float otherwise) const {
  const auto* found = find<float>(name);
  return found != nullptr ? *found : otherwise;
}

std::string_view Attributes::text(std::string_view name) const { return get<std::string>(name); }

std::string_view Attributes::text(std::string_view name, std::string_view otherwise) const {
  const auto* found = find<std::string>(name);
  return found != nullptr ? std::string_view(*found) : otherwise;
}

std::span<const std::int64_t> Attributes::integers(std::string_view name) const {
  const auto* found = find<Integers>(name);
  return found != nullptr ? std::span(*found) : std::span<const std::int64_t>();
}

std::span<const float> Attributes::numbers(std::string_view name) const {
  const auto* found = find<std::vector<float>>(name);
  return found != nullptr ? std::span(*found) : std::span<const float>();
}

std::span<const std::string> Attributes::texts(std::string_view name) const {
  const auto* found = find<std::vector<std::string>>(name);
  return found != nullptr ? std::span(*found) : std::span<const std::string>();
}

const Value& Attributes::value(std::string_view name) const { return get<Value>(name); }

void Attributes::throw_unknown_choice(std::string_view name, std::string_view given) {
  detail::fail<ValueError>("the attribute {} cannot be {}", name, detail::io::in_quotes(given));
}

}  // namespace kiln::onnx
