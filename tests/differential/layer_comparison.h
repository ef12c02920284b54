// Comparing a layer with a module of libtorch. Only layers_test.cpp sees torch::nn, which is slow to compile.
#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "kiln/nn/module.h"

namespace kiln::differential {

using AtenList = std::vector<at::Tensor>;
using KilnList = std::vector<AnyTensor>;
using NamedAtens = std::vector<std::pair<std::string, at::Tensor>>;

struct TorchModule {
  NamedAtens parameters;
  NamedAtens buffers;
  /// For each call to make, whether the modules are training.
  std::vector<bool> modes;
  std::function<void(bool)> set_training;
};

/// Gives `theirs` random parameters, loads its state strictly into `ours`, and calls both on `inputs`, in each mode. It
/// compares the results, the gradients of the `Float` inputs and of the parameters, and the buffers after each call.
/// libtorch runs in f64, and Kiln in f64 and f32.
void compare_layers(detail::MutableModuleRef ours, const std::function<KilnList(const KilnList&)>& call_ours,
                    const TorchModule& theirs, const std::function<AtenList(const AtenList&)>& call_theirs,
                    const AtenList& inputs, std::source_location where = std::source_location::current());

/// The tensors of two new modules are the same constants, or are drawn from the same distributions.
void compare_initial_values(detail::ModuleRef ours, const TorchModule& theirs,
                            std::source_location where = std::source_location::current());

}  // namespace kiln::differential
