// What the harness asks of Kiln and of each peer. No library's own types cross this interface.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace bench {

/// Row-major input data, of which each library makes its own copy.
template <class T>
struct ArrayOf {
  std::vector<std::int64_t> shape;
  std::vector<T> values;
};
using Array = ArrayOf<float>;

/// One library's way of doing a workload, with its inputs in place. It is empty if the library has none.
struct Task {
  /// Does the work once, evaluation included. This is what is timed.
  std::function<void()> run;
  /// Does the same, and returns the result.
  std::function<std::vector<float>()> result;
};

/// One call of an operation. Those along an axis work along the last.
struct Call {
  enum class Operation : std::uint8_t {
    softmax,
    /// Of an input, a weight and a bias.
    layer_norm,
    sort,
    top_10,
    transposed_copy,
    /// Of queries, keys and values.
    attention,
    /// Of an input and a weight, with the padding that keeps the size at stride 1.
    conv2d,
    /// 2x2.
    max_pool2d,
    /// The rows of an input that `indices` choose.
    take,
    /// Adds the rows of the second input to those of the first.
    index_add,
  };

  Operation operation;
  std::vector<Array> inputs;
  ArrayOf<std::int64_t> indices = {};
  std::int64_t stride = 1;
  /// If it has values, the call goes on to the gradients of its inputs, given this one of its result. The gradient of
  /// the first input is then the task's result.
  Array gradient = {};
};

/// An epoch of AdamW, with PyTorch's defaults, on the cross entropy of a chain of layers. A weight with two axes is a
/// linear layer, and one with four a padded convolution, which 2x2 max pooling follows. All but the last end in ReLU.
struct Training {
  /// [count, pixels] or [count, 1, height, width], to be divided by 255.
  ArrayOf<std::uint8_t> images;
  ArrayOf<std::int64_t> labels;
  /// The order in which the images are taken.
  ArrayOf<std::int64_t> order;
  /// The initial weight [outputs, inputs, ...] and bias [outputs] of each layer in turn.
  std::vector<Array> parameters;
  std::int64_t batch_size = 0;
};

/// A library under test. It overrides the workloads that it takes part in.
class Library {
 public:
  virtual ~Library() = default;

  virtual std::string name() const = 0;
  virtual std::string version() const = 0;
  virtual void set_thread_count(int count) const = 0;

  /// `a + b`, of which one element is read.
  virtual Task add_and_read(const Array& /*a*/, const Array& /*b*/) const { return {}; }
  /// `relu(a * b + c) * 0.5 - a`.
  virtual Task relu_chain(const Array& /*a*/, const Array& /*b*/, const Array& /*c*/) const { return {}; }
  /// The tanh approximation of GELU, written out in single operations.
  virtual Task gelu_by_hand(const Array& /*x*/) const { return {}; }
  /// `sum(square(a - b))`.
  virtual Task squared_distance(const Array& /*a*/, const Array& /*b*/) const { return {}; }
  virtual Task matrix_product(const Array& /*a*/, const Array& /*b*/) const { return {}; }
  virtual Task operation(const Call& /*call*/) const { return {}; }
  /// Starts from the initial parameters each time. The result is the mean of the batches' losses.
  virtual Task train_epoch(const Training& /*training*/) const { return {}; }
  /// Compiles a small program that computes and prints a gradient. The result is empty.
  virtual Task compile_program() const { return {}; }
};

std::unique_ptr<Library> make_kiln();
std::unique_ptr<Library> make_libtorch();
std::unique_ptr<Library> make_torch_optim();
std::unique_ptr<Library> make_onednn();

}  // namespace bench
