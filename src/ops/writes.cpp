// The few ways of changing a tensor's elements, and of letting others change them: buffers and bridges.
#include "autodiff/graph.h"
#include "backend/backend.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "kiln/detail/exchange.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise_table.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

/// `alternative` is how to get the same values without a write.
void check_writable(const char* operation, const AnyTensor& x, const char* alternative) {
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat) {
    fail<TypeError>("{}: a quantized tensor cannot be written to; write to dequantize(x) and quantize that", operation);
  }
  if (!view.has_distinct_elements.load(std::memory_order_relaxed) && view.layout.overlaps_itself()) {
    fail<ValueError>("{}: the view {} with strides {} overlaps itself, so it cannot be written to; clone it first",
                     operation, x.shape(), x.strides());
  }
  view.has_distinct_elements.store(true, std::memory_order_relaxed);
  if (view.storage->tracked && recording_enabled()) {
    fail<GradientError>(
        "{}: this {} tensor is tracked, or shares storage with one, and a write would falsify its gradient; "
        "write inside a NoGrad scope, or use {}",
        operation, x.shape(), alternative);
  }
}

void check_written_value(const char* operation, const AnyTensor& x, const AnyTensor& value, const char* alternative) {
  check_same_device(operation, x.device(), value.device());
  if (value.kind() != x.kind()) {
    fail<TypeError>("{}: {} into {}: the kinds differ; convert the value with to", operation, value.dtype(), x.dtype());
  }
  if (broadcast_shapes(x.shape(), value.shape()) != x.shape()) {
    fail<ShapeError>("{}: {} into {}: the value does not broadcast to the tensor's shape", operation, value.shape(),
                     x.shape());
  }
  if (is_tracked(value)) {
    fail<GradientError>(
        "{}: the {} value is tracked, and a write would lose its gradient; use {}, or detach() the value", operation,
        value.shape(), alternative);
  }
}

constexpr const char* by_selecting = "x = where(mask, value, x)";

/// Keeps a storage alive, and its block where it is.
class Pin {
 public:
  explicit Pin(Ref<Storage> storage) : storage_(std::move(storage)) { ++storage_->pins; }
  ~Pin() { --storage_->pins; }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;

 private:
  Ref<Storage> storage_;
};

/// The strides of `x`, with those that address nothing put in a form that the other library accepts.
Strides expressible_strides(const char* operation, const AnyTensor& x, Expressible layouts) {
  const Strides packed = row_major(x.shape()).strides;
  if (layouts == Expressible::host_row_major) {
    if (x.is_contiguous()) return packed;
    fail<ShapeError>("{}: {} with strides {}: the other library takes only row-major memory; pass contiguous()",
                     operation, x.shape(), x.strides());
  }
  Strides strides = x.strides();
  for (int axis = 0; layouts == Expressible::no_negative_strides && axis < x.rank(); ++axis) {
    if (strides[axis] >= 0) continue;
    if (x.size() > 0 && x.shape()[axis] > 1) {
      fail<ShapeError>("{}: {} with strides {}: the other library has no negative strides; pass contiguous()",
                       operation, x.shape(), x.strides());
    }
    strides[axis] = packed[axis];
  }
  return strides;
}

}  // namespace

void fill(const AnyTensor& x, const Scalar& value) {
  check_writable("fill", x, "x = full_like(x, value)");
  check_holds("fill", x.dtype(), value);
  fusion::write(x, value);
}

void update(Op op, const AnyTensor& x, const Operand& value) {
  const char* operation = row_of(op).name;
  const char* alternative = "the plain operator, as in x = x - y for x -= y";
  check_writable(operation, x, alternative);
  if (value.tensor != nullptr) check_written_value(operation, x, *value.tensor, alternative);
  fusion::write(x, binary(op, x, value));
}

void write_element(const AnyTensor& x, std::int64_t position, const Scalar& value) {
  check_writable("element", x, by_selecting);
  check_holds("element", x.dtype(), value);
  const std::int64_t size = element_size(x.dtype());
  backend_for(x.device()).upload(to_bits(value, x.dtype()).bytes, size, fusion::writable_memory(x) + position * size);
}

void update_element(const AnyTensor& x, std::int64_t position, Op op, const Scalar& value) {
  check_writable("element", x, by_selecting);
  write_element(x, position, scalar_of(binary(op, with_layout(x, {{}, {}, position}), value)));
}

std::shared_ptr<void> open_buffer(const AnyTensor& x, DType dtype, bool writable) {
  if (x.dtype() != dtype) {
    fail<TypeError>("buffer: the tensor is {}, not {}; convert it with to, or read it with to_vector", x.dtype(),
                    dtype);
  }
  if (!writable) {
    const auto kept =
        std::make_shared<AnyTensor>(x.device() == Device::cpu() ? fusion::copy(x) : x.detach().to(Device::cpu()));
    const Array array = fusion::array_of(*kept);
    return {kept, array.memory + array.layout.offset * element_size(dtype)};
  }
  if (x.device() != Device::cpu()) {
    fail<DeviceError>("buffer: the host cannot write to the memory of {}; take a const buffer, or assign a tensor",
                      to_string(x.device()));
  }
  if (!x.is_contiguous()) {
    fail<ShapeError>("buffer: {} with strides {} is not contiguous; take a const buffer, or one of contiguous()",
                     x.shape(), x.strides());
  }
  check_writable("buffer", x, "buffer<const T>() to read it");
  std::byte* first = fusion::writable_memory(x) + view_of(x).layout.offset * element_size(dtype);
  return {std::make_shared<Pin>(view_of(x).storage), first};
}

SharedMemory export_memory(const char* operation, const AnyTensor& x, Expressible layouts,
                           const ShareOptions& options) {
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat) {
    fail<TypeError>("{}: a quantized tensor cannot be shared; pass dequantize(x)", operation);
  }
  if (view.storage->tracked && recording_enabled()) {
    fail<GradientError>(
        "{}: this {} tensor is tracked, or shares storage with one, and no gradient crosses the bridge; "
        "pass detach(), or share it inside a NoGrad scope",
        operation, x.shape());
  }
  if (x.device().type() == DeviceType::opencl ||
      (x.device() != Device::cpu() && layouts == Expressible::host_row_major)) {
    fail<DeviceError>("{}: the memory of {} cannot be shared that way; pass to(Device::cpu())", operation,
                      to_string(x.device()));
  }
  SharedMemory memory;
  memory.device = x.device();
  memory.shape = x.shape();
  memory.strides = expressible_strides(operation, x, layouts);
  memory.dtype = view.dtype;
  if (options.immutable && !view.storage->pinned()) {
    // As any other holder of the block, which a write leaves behind.
    memory.owner = std::make_shared<Ref<Block>>(view.storage->block);
  } else {
    fusion::writable_memory(x);
    memory.owner = std::make_shared<Pin>(view.storage);
  }
  memory.data = view.block().data() + view.layout.offset * view.stored_size();
  // The other library may read it on any stream.
  synchronize(x.device());
  return memory;
}

}  // namespace detail

void AnyTensor::assign(const AnyTensor& value) const {
  detail::check_writable("assign", *this, detail::by_selecting);
  detail::check_written_value("assign", *this, value, detail::by_selecting);
  detail::fusion::write(*this, detail::plain(value));
}

}  // namespace kiln
