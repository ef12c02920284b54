// The modes of a thread, which change what the operations that it calls do.
#pragma once

#include <type_traits>
#include <utility>

#include "core/precision.h"

namespace kiln::detail {

class Observer;

/// An operation reads its modes when it is called, never when its pending work runs. `checkpoint` runs its function
/// again under a copy of the whole context, so a new mode needs only a field here.
struct Context {
  /// Whether operations record their gradients. `NoGrad` turns it off.
  bool records_gradients = true;
  /// Whether a product with quantized weights may round its other operand to int8. `FloatActivations` turns it off.
  bool rounds_activations = true;
  /// What matrix products, convolutions and attention may round their operands to. `Autocast` sets it.
  Precision precision = Precision::full;
  /// Whether operations run their reference implementations even where the device has a kernel.
  bool reference_only = false;
  /// It is told what operations read and draw while a checkpoint's function runs, and is null otherwise. The engine
  /// sets it to null around its own copies, since whether it makes them depends on who else holds a block.
  Observer* observer = nullptr;
};

inline constinit thread_local Context current_context;

/// Gives `current_context`, or one field of it, a value until the end of the scope.
template <class Setting>
class ContextScope {
 public:
  ContextScope(Setting& setting, std::type_identity_t<Setting> value)
      : setting_(setting), previous_(std::exchange(setting, value)) {}
  ~ContextScope() { setting_ = previous_; }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  Setting& setting_;
  Setting previous_;
};

/// An operation that is not a product for its caller, but is computed as one, makes this scope around it.
struct FullPrecision : ContextScope<Precision> {
  FullPrecision() : ContextScope(current_context.precision, Precision::full) {}
};

/// Tests use this scope to compare kernels with their references.
struct ReferenceOnly : ContextScope<bool> {
  ReferenceOnly() : ContextScope(current_context.reference_only, true) {}
};

}  // namespace kiln::detail
