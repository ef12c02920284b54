#include "onnx/runtime/call.h"

#include "kiln/autodiff.h"
#include "kiln/native.h"

namespace kiln::onnx {

const Value& Call::value(std::size_t index) const {
  static const Value left_out;
  return index < inputs_.size() && inputs_[index] != nullptr ? *inputs_[index] : left_out;
}

const AnyTensor& Call::tensor(std::size_t index) const {
  const Value& input = value(index);
  if (input.is_empty()) fail<ValueError>("input {} is missing", index);
  if (input.sequence != nullptr) fail<TypeError>("input {} is a sequence, and must be a tensor", index);
  return input.tensor;
}

const Sequence& Call::sequence(std::size_t index) const {
  if (!has(index)) fail<ValueError>("input {} is missing", index);
  if (value(index).sequence == nullptr) fail<TypeError>("input {} is a tensor, and must be a sequence", index);
  return *value(index).sequence;
}

AnyTensor Call::operator[](std::size_t index) const {
  const AnyTensor& x = tensor(index);
  const Device target = device();
  return x.device() == target ? x : x.to(target);
}

AnyTensor Call::take_tensor(std::size_t index) const {
  AnyTensor x = (*this)[index];
  take(index);
  return x;
}

std::vector<AnyTensor> Call::tensors(std::size_t first) const {
  const Device target = device();
  std::vector<AnyTensor> list;
  for (std::size_t index = first; index < input_count(); ++index) {
    const AnyTensor& x = tensor(index);
    list.push_back(x.device() == target ? x : x.to(target));
  }
  return list;
}

Integers Call::integers(std::size_t index) const { return tensor(index).to_vector<std::int64_t>(); }

std::int64_t Call::integer(std::size_t index) const { return tensor(index).item<std::int64_t>(); }

std::vector<double> Call::numbers(std::size_t index) const { return tensor(index).to_vector<double>(); }

double Call::number(std::size_t index) const { return tensor(index).item<double>(); }

bool Call::flag(std::size_t index) const { return tensor(index).item<bool>(); }

Device Call::device() const {
  for (const Value* input : inputs_) {
    if (input != nullptr && input->tensor.has_value() && input->tensor.device() != Device::cpu())
      return input->tensor.device();
  }
  return Device::cpu();
}

Device Call::device_for(const Shape& shape) const {
  return element_count(shape) <= max_host_elements ? Device::cpu() : model_device();
}

detail::Scalar host_scalar(const AnyTensor& x) {
  if (x.kind() == Float) return x.item<double>();
  if (x.kind() == Complex) return x.item<std::complex<double>>();
  if (x.kind() == Bool) return x.item<bool>();
  if (x.dtype() == DType::u64) return x.item<std::uint64_t>();
  return x.item<std::int64_t>();
}

AnyTensor host_vector(std::span<const std::int64_t> values) {
  AnyTensor result = detail::uninitialized({values.size()}, DType::i64);
  std::ranges::copy(values, result.buffer<std::int64_t>().begin());
  return result;
}

std::int64_t checked_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) fail<IndexError>("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

DType dtype_named(std::int64_t number) {
  const std::optional<DType> dtype = holding_dtype(element_type(number));
  if (!dtype) fail<TypeError>("Kiln has no dtype for type {} ({})", number, element_type(number));
  return *dtype;
}

}  // namespace kiln::onnx
