// Reading back the saved state of an optimizer, an average or a schedule.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// A number as an entry of a state, which is on the CPU.
AnyTensor number_entry(double value);
AnyTensor count_entry(std::int64_t value);

/// Hands out the entries of a state, each once and checked. Its functions take names without the prefix.
class StateReader {
 public:
  /// `operation` begins the error messages.
  StateReader(std::string operation, std::map<std::string, AnyTensor> state, std::string prefix);

  bool contains(const std::string& name) const { return unread_.contains(prefix_ + name); }

  /// Says whose entries come next, for messages about names that do not tell.
  void set_owner(std::string owner) { owner_ = std::move(owner); }

  /// An independent tensor with the shape, dtype and device of `model`.
  AnyTensor take_like(const std::string& name, const AnyTensor& model);
  double take_number(const std::string& name);
  /// A count that is not negative, and can still grow.
  std::int64_t take_count(const std::string& name);

  /// Throws `ValueError` if an entry has not been taken.
  void finish() const;

 private:
  std::string describe(const std::string& name) const;
  AnyTensor take(const std::string& name, const Shape& shape, DType dtype);

  std::string operation_;
  std::map<std::string, AnyTensor> unread_;
  std::string prefix_;
  std::string owner_;
};

}  // namespace kiln::detail
