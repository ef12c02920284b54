// What the nodes of a graph cost together, once they are fused.
#include "onnx/model_files.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::onnx_test {
namespace {

class OnnxFusion : public ModelFiles {
 protected:
  /// The graph so far gives "h", which is a convolution of "x".
  GraphWriter convolved() const {
    return GraphWriter()
        .input("x", DType::f32)
        .initializer("w", weight)
        .initializer("b", bias)
        .node("Conv", {"x", "w", "b"}, {"h"}, {{"pads", {1, 1}}});
  }

  Tensor<3> by_hand(const Tensor<3>& input) const { return conv1d(input, weight, bias, {.padding = 1}); }

  void expect_kernels(const GraphWriter& graph, std::int64_t count, const Tensor<3>& expected) const {
    const OnnxModel model(written(graph));
    const test::Meter meter;
    const AnyTensor y = model({{"x", x}}).at("y").eval();
    EXPECT_EQ(meter.kernels(), count);
    test::expect_identical(y, expected);
  }

  const Tensor<3> x = randn({1, 8, 1000}).eval();
  const Tensor<3> weight = randn({8, 8, 3}).eval();
  const Tensor<1> bias = randn({8}).eval();
};

TEST_F(OnnxFusion, TheInputOfAResidualBlockIsComputedOnce) {
  const GraphWriter graph = convolved()
                                .node("Relu", {"h"}, {"a"})
                                .node("Conv", {"a", "w", "b"}, {"c"}, {{"pads", {1, 1}}})
                                .node("Add", {"c", "h"}, {"y"})
                                .output("y");
  expect_kernels(graph, 2, by_hand(relu(by_hand(x))) + by_hand(x));
}

TEST_F(OnnxFusion, AnActivationThatReadsItsInputTwiceIsStillAnEpilogue) {
  const GraphWriter graph = convolved().node("Tanh", {"h"}, {"t"}).node("Mul", {"h", "t"}, {"y"}).output("y");
  expect_kernels(graph, 1, by_hand(x) * tanh(by_hand(x)));
}

}  // namespace
}  // namespace kiln::onnx_test
