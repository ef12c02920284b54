// Instances of classes that Kiln does not know, as the data that a pickle has for them. Nothing is called or imported.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "io/pytorch/pickle.h"
#include "io/pytorch/python_values.h"

namespace kiln::detail::io {

/// What the pickle gives to the result of a call. The pairs are each key followed by its value.
struct PythonInstance {
  /// Those of its constructor, such as the fields of a named tuple.
  PythonItems arguments = {};
  /// The items of a subclass of dict.
  PythonItems item_pairs = {};
  /// From its `__dict__` and `__slots__`, without those that only repeat an item.
  std::vector<const pickle::Object*> attribute_pairs = {};
  /// The list of what was appended to it, or else a state that is not attributes. It may be null.
  const pickle::Object* content = nullptr;

  /// Null if it has none of this name.
  const pickle::Object* attribute(std::string_view name) const;
};

/// The time that `python_instance` takes is about linear in this.
std::size_t python_instance_size(const pickle::Object& call);

PythonInstance python_instance(const pickle::Object& call);

/// The dictionaries from which a torch.nn.Module makes its `state_dict()`.
struct TorchModule {
  const pickle::Object* parameters;
  const pickle::Object* buffers;
  const pickle::Object* modules;
  /// The names of the buffers that it leaves out.
  PythonItems transient_buffers;
};

/// A module is known by its attributes, since a pickle does not name the base classes.
std::optional<TorchModule> torch_module(const PythonInstance& instance);

}  // namespace kiln::detail::io
