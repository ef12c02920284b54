// Keeps a list of numbers from being taken for a struct of options.
#pragma once

namespace kiln::detail {

/// As the first member of some options it makes callers name the others. Otherwise `layer_norm(x, {4})`, which in
/// PyTorch gives a shape, would set epsilon, and `{2, 2}` meant as a stride would be a stride and a padding.
class NamedOnly {
 public:
  constexpr NamedOnly() {}  // NOLINT(modernize-use-equals-default): it must not be an aggregate
};

}  // namespace kiln::detail
