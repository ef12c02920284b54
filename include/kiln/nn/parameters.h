/// \file
/// Listing, freezing and converting the parameters of a module.
///
/// A parameter is a `Float` or `Complex` tensor that is not an `nn::Buffer`. It is trainable if it is a leaf, and
/// otherwise frozen. Members that are the same handle, as after `head.weight = embedding.weight`, are tied: they are
/// one parameter, under the first of their names.
#pragma once

#include <functional>
#include <string>

#include "kiln/files.h"
#include "kiln/nn/module.h"
#include "kiln/scheme.h"

namespace kiln::nn {

/// Chooses tensors by their full names, such as "blocks.0.up.weight". An empty one chooses all. One that takes
/// only some of the names of a tied parameter is a `ValueError`.
using NameFilter = std::function<bool(const std::string& name)>;

/// The leaves of the trainable parameters, in the order listed.
[[nodiscard]] NamedTensors parameters(detail::ModuleRef module);

/// Freezes parameters, or makes them trainable. They stay the same handles, so ties hold and optimizers go on, skipping
/// those that are frozen. A quantized parameter stays frozen. It counts as a write to them.
void set_trainable(detail::MutableModuleRef module, bool trainable, const NameFilter& filter = {});

// The functions below give the module new tensors. They keep the ties within it, but not those to tensors outside it,
// and an optimizer must be made anew.

/// Moves all tensors to a device.
void to(detail::MutableModuleRef module, Device device);

/// Converts the parameters that are not quantized to a `Float` dtype. `Float` buffers follow, but stay at least f32.
/// `Complex` tensors become c128 for f64, and otherwise c64.
void to(detail::MutableModuleRef module, DType dtype);

/// Quantizes, and so freezes, each parameter that has two axes or more and whose last axis is whole blocks of `scheme`.
/// It leaves out those that are quantized already, and LoRA's adapters. If it throws, it has changed no weight that has
/// been loaded or used.
void quantize(detail::MutableModuleRef module, const Scheme& scheme, const NameFilter& filter = {});

/// Replaces each parameter by `function(name, parameter)`, which runs in a `NoGrad` scope. The result is trainable if
/// the parameter was, unless it is quantized. Throws `ShapeError` for another rank, and `TypeError` for another kind.
/// The parameters before an error stay replaced.
void transform(detail::MutableModuleRef module,
               const std::function<AnyTensor(const std::string& name, const AnyTensor& parameter)>& function);

}  // namespace kiln::nn
