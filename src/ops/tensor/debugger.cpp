// The table through which the GDB script reads a tensor.
#include "kiln/detail/debugger.h"

#include <cstddef>
#include <exception>

#include "core/tensor/view.h"

// GCC and Clang give the offsets of any class without virtual bases.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"

namespace kiln::detail {

struct DebuggerAccess {
  static const View* readable_copy(View* view) noexcept {
    try {
      static AnyTensor& copy = *new AnyTensor;
      view->retain();
      const AnyTensor x = Access::adopt(view).detach();
      copy = (x.dtype() == DType::qfloat ? x.to(DType::f32) : x).to(Device::cpu()).eval();
      return Access::view(copy);
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  static constexpr DebuggerTable table() {
    return {.storage = offsetof(View, storage),
            .shape = offsetof(View, layout.shape),
            .strides = offsetof(View, layout.strides),
            .offset = offsetof(View, layout.offset),
            .dtype = offsetof(View, dtype),
            .node = offsetof(View, node),
            .block = offsetof(Storage, block_),
            .state = offsetof(Block, state_),
            .device = offsetof(Block, device_),
            .data = offsetof(Block, memory_.data_),
            .readable_copy = readable_copy};
  }
};

constinit const DebuggerTable debugger_table = DebuggerAccess::table();

}  // namespace kiln::detail

#pragma GCC diagnostic pop
