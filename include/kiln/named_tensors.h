/// \file
/// Lists of tensors with names, such as a model's parameters or the states in a checkpoint.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kiln/any_tensor.h"
#include "kiln/error.h"

namespace kiln {

/// Tensors in the order in which they are to be saved.
using NamedTensors = std::vector<std::pair<std::string, AnyTensor>>;

/// The entries for which `predicate(name, tensor)` is true, and the others. Both keep their order.
template <class Predicate>
[[nodiscard]] std::pair<NamedTensors, NamedTensors> partition(const NamedTensors& tensors, Predicate predicate) {
  std::pair<NamedTensors, NamedTensors> parts;
  for (const auto& entry : tensors)
    (predicate(entry.first, entry.second) ? parts.first : parts.second).push_back(entry);
  return parts;
}

/// The entries of several `NamedTensors` or maps, one after another, so that one file can hold them all.
template <class... States>
[[nodiscard]] NamedTensors merge_states(const States&... states) {
  NamedTensors merged;
  (merged.insert(merged.end(), states.begin(), states.end()), ...);
  return merged;
}

namespace detail {

/// The entries of a map, a `NamedTensors` or a `TensorFile` whose names begin with `prefix`. No others are read.
/// Throws `ValueError` if one of those names is there twice.
template <class State>
std::map<std::string, AnyTensor> entries_under(const State& state, const std::string& prefix) {
  std::map<std::string, AnyTensor> entries;
  if constexpr (requires { state.names(); }) {
    for (const std::string& name : state.names()) {
      if (name.starts_with(prefix)) entries[name] = state.at(name);
    }
  } else {
    for (const auto& [name, tensor] : state) {
      if (name.starts_with(prefix) && !entries.emplace(name, tensor).second)
        throw ValueError("the state has two tensors named \"" + name + "\"; give each of its parts a prefix");
    }
  }
  return entries;
}

}  // namespace detail
}  // namespace kiln
