// The distinct tensors of a module, each with all the members that hold it.
#pragma once

#include <string>
#include <vector>

#include "kiln/nn/module.h"
#include "kiln/scheme.h"

namespace kiln::detail {

/// One tensor. It has several names and handles if it is tied.
struct Slot {
  const std::string& name() const { return names.front(); }
  const AnyTensor& tensor() const { return *handles.front(); }

  /// Whether `nn::quantize` takes it, as far as its role and shape go.
  bool can_be_quantized(const Scheme& scheme) const;

  /// Whether it is an [in, out] matrix, and whether it is one that is held as [out, in].
  bool is_in_out() const { return !transposed_flags.empty(); }
  bool is_transposed() const { return is_in_out() && *transposed_flags.front(); }
  void set_transposed(bool transposed) const;

  /// Quantizes `value`, which is meant for this slot. A `ValueError` has the slot's name.
  AnyTensor quantized(const AnyTensor& value, const Scheme& scheme) const;

  /// Gives all the handles `value`, as a leaf if the tensor is one and `value` is not quantized.
  void replace(const AnyTensor& value) const;

  std::vector<std::string> names = {};
  std::vector<AnyTensor*> handles = {};
  std::vector<bool*> transposed_flags = {};
  /// The index of its first member.
  std::size_t member = 0;
  bool is_parameter = false;
  bool is_adapter = false;
  bool is_persistent = false;
  bool is_required = false;
};

/// In the order of their first names.
std::vector<Slot> slots_of(const std::vector<Member>& members);

}  // namespace kiln::detail
