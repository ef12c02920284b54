// One call of an operator: its inputs and attributes, and where it runs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/fail.h"
#include "onnx/runtime/operator.h"

namespace kiln::onnx {

using detail::fail;

class Executor;

/// Arithmetic on shapes stays on the CPU, wherever the model is. A node runs on another device if one of its inputs is
/// there, and the others then follow. A getter throws `ValueError` if the input is missing, and `TypeError` if it is of
/// another sort. The executor puts the node's name before any message.
class Call {
 public:
  Call(Executor& executor, const Node& node, std::span<const Value* const> inputs)
      : attributes(node.attributes), executor_(executor), node_(node), inputs_(inputs) {}

  const Node& node() const { return node_; }
  std::int64_t opset() const { return node_.opset; }

  /// With those that are left out.
  std::size_t input_count() const { return inputs_.size(); }
  /// False for an input that is left out, and for an empty optional.
  bool has(std::size_t index) const { return !value(index).is_empty(); }
  std::size_t output_count() const { return node_.outputs.size(); }
  bool wants(std::size_t output) const { return output < output_count() && node_.outputs[output] != no_value; }

  /// A tensor, on the device of the call. It may be a weight or the user's, so no operator writes to it.
  AnyTensor operator[](std::size_t index) const;
  /// The same, or a tensor with no value.
  AnyTensor optional(std::size_t index) const { return has(index) ? (*this)[index] : AnyTensor(); }
  /// The inputs from `first` on.
  std::vector<AnyTensor> tensors(std::size_t first = 0) const;
  /// An input as it is, on whichever device. It is empty if it is left out.
  const Value& value(std::size_t index) const;
  /// A tensor on whichever device, for an operator whose other inputs are all settings.
  const AnyTensor& tensor(std::size_t index) const;
  const Sequence& sequence(std::size_t index) const;

  /// `value(index)`. If nothing reads it afterwards it is moved out, so that its memory can be reused, and the input
  /// then counts as left out.
  Value take(std::size_t index) const;
  /// The same for `c[index]`, which the caller may move into `scatter` and the like. `device()` no longer sees it.
  AnyTensor take_tensor(std::size_t index) const;

  // These read the elements of a setting on the host. A list may have any rank, and a single number has one element.
  Integers integers(std::size_t index) const;
  std::int64_t integer(std::size_t index) const;
  std::vector<double> numbers(std::size_t index) const;
  double number(std::size_t index) const;
  bool flag(std::size_t index) const;

  Device device() const;
  /// For a new tensor that joins the inputs. Every new tensor names its dtype and device, whatever the defaults are.
  TensorOptions options(DType dtype) const { return {.dtype = dtype, .device = device()}; }
  /// Where the weights are. A large tensor that is made from a shape alone is best made there.
  Device model_device() const;
  /// For a tensor that is made from a shape alone: the CPU if it is small enough to be a shape itself.
  Device device_for(const Shape& shape) const;

  /// The same call with other inputs, which must outlive it.
  Call with_inputs(std::span<const Value* const> inputs) const { return {executor_, node_, inputs}; }

  /// Runs one of the node's graphs.
  std::vector<Value> run(const Graph& graph, std::vector<Value> inputs) const;

  const Attributes& attributes;

 private:
  Executor& executor_;
  const Node& node_;
  /// Null for one that is left out.
  std::span<const Value* const> inputs_;
};

/// A vector of i64 on the CPU, such as a shape.
AnyTensor host_vector(std::span<const std::int64_t> values);

/// The only element of `x`, whatever its kind.
detail::Scalar host_scalar(const AnyTensor& x);

/// An axis from 0 to `rank - 1`, where a negative one counts from the end. Throws `IndexError`.
std::int64_t checked_axis(std::int64_t axis, std::int64_t rank);

/// The dtype that holds the type with this number, as an attribute gives it. Throws `TypeError` if Kiln has none.
DType dtype_named(std::int64_t number);

}  // namespace kiln::onnx
