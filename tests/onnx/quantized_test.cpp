// What a quantized model holds, and its gradients. The Python tests compare its values with ONNX Runtime's.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>

#include "io/scratch_files.h"
#include "onnx/model_writer.h"

namespace kiln::test {
namespace {

using onnx_test::GraphWriter;
using onnx_test::ModelWriter;

class QuantizedOnnx : public ScratchFiles {
 protected:
  OnnxModel model_of(const GraphWriter& graph) const {
    return OnnxModel(ModelWriter(graph).opset("com.microsoft", 1).write(path("model.onnx")));
  }

  /// It has the input "x", the parameters "step" and "zero" for that, and a weight of [64, 5].
  GraphWriter with_weight() const {
    return GraphWriter()
        .input("x", DType::f32)
        .initializer("step", scalar(0.01F))
        .initializer("zero", scalar(128).to(DType::u8))
        .initializer("w", weight_codes)
        .initializer("w_scale", weight_scales)
        .initializer("w_zero", zeros<Int>({5}).to(DType::i8));
  }

  GraphWriter dynamic_product() const {
    return with_weight()
        .node("DynamicQuantizeLinear", {"x"}, {"q", "q_scale", "q_zero"})
        .node("MatMulInteger", {"q", "w", "q_zero", "w_zero"}, {"sums"})
        .node("Cast", {"sums"}, {"floats"}, {{"to", 1}})
        .node("Mul", {"q_scale", "w_scale"}, {"scale"})
        .node("Mul", {"floats", "scale"}, {"y"})
        .output("y");
  }

  /// Expects the gradient of a product with the weight where `passes`, and else zero.
  void expect_straight_through(const GraphWriter& graph, const AnyTensor& passes) const {
    const OnnxModel model = model_of(graph);
    const AnyTensor leaf = activations.require_grad();
    const AnyTensor y = model({{"x", leaf}}).at("y");
    EXPECT_TRUE(all_close(y, model({{"x", activations}}).at("y"), {.absolute = 1e-5}));
    const AnyTensor expected = where(passes, sum(weight(), 1), 0).expand(activations.shape());
    EXPECT_TRUE(all_close(backward(sum(y))[leaf], expected, {.absolute = 1e-5}));
  }

  AnyTensor weight() const { return weight_codes.to(DType::f32) * weight_scales; }

  AnyTensor weight_codes = (arange(320).reshape({64, 5}) * 37 % 256 - 128).to(DType::i8);
  AnyTensor weight_scales = Tensor<1>{0.001, -0.002, 0.003, 0, 0.001};
  AnyTensor activations = 2 * sin(arange(192.0)).reshape({3, 64});
  AnyTensor is_in_range = (activations > -1.285) & (activations < 1.275);
};

TEST_F(QuantizedOnnx, AWeightIsOneQuantizedBufferThatCanBeSaved) {
  OnnxModel model = model_of(dynamic_product());
  const NamedTensors state = nn::state_dict(model);
  ASSERT_EQ(state.size(), 1);
  const auto& [name, packed] = *state.begin();
  EXPECT_EQ(name, "w_packed");
  EXPECT_EQ(scheme_of(packed), Scheme::int8_affine().per_channel(0));
  EXPECT_TRUE(all(packed == weight().transpose()));

  const AnyTensor before = model({{"x", activations}}).at("y");
  save(path("state.safetensors"), state);
  nn::load_state_dict(model, load(path("state.safetensors")));
  EXPECT_TRUE(all(model({{"x", activations}}).at("y") == before));
}

TEST_F(QuantizedOnnx, CodesThatOthersReadAreKeptAndANameIsNotTakenTwice) {
  OnnxModel model = model_of(dynamic_product().node("Neg", {"w"}, {"w_packed"}).output("w_packed"));
  std::vector<std::string> names;
  for (const auto& entry : nn::state_dict(model)) names.push_back(entry.first);
  EXPECT_THAT(names, testing::UnorderedElementsAre("w", "w_packed_2"));
  EXPECT_TRUE(all(model({{"x", activations}}).at("w_packed") == -weight_codes));
}

TEST_F(QuantizedOnnx, ManyReadersOfOneWeightDoNotEachGetACopy) {
  constexpr int readers = 40;
  const AnyTensor codes = ones<Int>({1024, 1024}).to(DType::i8);
  GraphWriter graph = GraphWriter().input("x", DType::f32).initializer("w", codes);
  for (int i = 0; i < readers; ++i) {
    const std::string number = std::to_string(i);
    graph.initializer("scale" + number, scalar(static_cast<float>(i)))
        .node("DequantizeLinear", {"w", "scale" + number}, {"weight" + number})
        .node("MatMul", {"x", "weight" + number}, {"y" + number})
        .output("y" + number);
  }
  OnnxModel model = model_of(graph);
  int copies = 0;
  for (const auto& entry : nn::state_dict(model)) copies += entry.second.dtype() == DType::qfloat ? 1 : 0;
  EXPECT_GE(copies, 4);
  EXPECT_LE(copies, readers / 2);
  const auto outputs = model({{"x", ones({1, 1024})}});
  for (int i = 0; i < readers; ++i) EXPECT_TRUE(all(outputs.at("y" + std::to_string(i)) == 1024 * i));
}

TEST_F(QuantizedOnnx, GradientsPassThroughDynamicQuantization) {
  expect_straight_through(dynamic_product(), scalar(true));
  expect_straight_through(
      with_weight().node("com.microsoft.DynamicQuantizeMatMul", {"x", "w", "w_scale"}, {"y"}).output("y"),
      scalar(true));
}

TEST_F(QuantizedOnnx, GradientsPassThroughCodesThatAreNotClamped) {
  const GraphWriter quantized = with_weight()
                                    .node("QuantizeLinear", {"x", "step", "zero"}, {"q"})
                                    .node("Flatten", {"q"}, {"rows"})
                                    .initializer("y_step", scalar(0.5F))
                                    .output("y");
  expect_straight_through(GraphWriter(quantized)
                              .node("DequantizeLinear", {"rows", "step", "zero"}, {"values"})
                              .node("DequantizeLinear", {"w", "w_scale"}, {"weight"})
                              .node("MatMul", {"values", "weight"}, {"y"}),
                          is_in_range);
  expect_straight_through(
      GraphWriter(quantized)
          .node("QLinearMatMul", {"rows", "step", "zero", "w", "w_scale", "w_zero", "y_step", "zero"}, {"product"})
          .node("DequantizeLinear", {"product", "y_step", "zero"}, {"y"}),
      is_in_range);
}

TEST_F(QuantizedOnnx, GradientsPassThroughConvolutions) {
  const GraphWriter quantized = with_weight()
                                    .initializer("kernel", weight_codes.transpose().unsqueeze(2))
                                    .initializer("axis", Tensor<1, Int>{2})
                                    .initializer("y_step", scalar(0.5F))
                                    .node("Unsqueeze", {"x", "axis"}, {"signal"})
                                    .node("QuantizeLinear", {"signal", "step", "zero"}, {"q"})
                                    .output("y");
  expect_straight_through(GraphWriter(quantized)
                              .node("DequantizeLinear", {"q", "step", "zero"}, {"values"})
                              .node("DequantizeLinear", {"kernel", "w_scale"}, {"weight"}, {{"axis", 0}})
                              .node("Conv", {"values", "weight"}, {"y"}),
                          is_in_range);
  expect_straight_through(
      GraphWriter(quantized)
          .node("QLinearConv", {"q", "step", "zero", "kernel", "w_scale", "w_zero", "y_step", "zero"}, {"product"})
          .node("DequantizeLinear", {"product", "y_step", "zero"}, {"y"}),
      is_in_range);
}

TEST_F(QuantizedOnnx, AGradientThatWouldBeLostIsAnError) {
  const GraphWriter quantized = with_weight().node("QuantizeLinear", {"x", "step", "zero"}, {"q"});
  const OnnxModel model = model_of(GraphWriter(quantized)
                                       .node("Add", {"q", "q"}, {"wrapped"})
                                       .node("DequantizeLinear", {"wrapped", "step"}, {"values"})
                                       .node("Add", {"values", "x"}, {"y"})
                                       .output("y"));
  const AnyTensor leaf = activations.require_grad();
  EXPECT_THROW(static_cast<void>(model({{"x", leaf}})), GradientError);
  EXPECT_EQ(model_of(GraphWriter(quantized).output("q"))({{"x", leaf}}).at("q").dtype(), DType::u8);
  const NoGrad untracked;
  EXPECT_TRUE(all(model({{"x", leaf}}).at("y") == model({{"x", activations}}).at("y")));
}

}  // namespace
}  // namespace kiln::test
