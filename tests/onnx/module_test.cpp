// An ONNX model as a module: its inputs, its state, and all that can be done to a module.
#include <gtest/gtest.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>

#include <thread>

#include "io/scratch_files.h"
#include "onnx/model_writer.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using onnx_test::GraphWriter;
using onnx_test::ModelWriter;

class OnnxModule : public ScratchFiles {
 protected:
  /// Each way in which a file holds the matrix of a linear layer. The square one would load either way round.
  OnnxModel network() const {
    const auto graph = GraphWriter()
                           .input("x", DType::f32, {"batch", 64})
                           .initializer("first", first)
                           .initializer("bias", bias)
                           .initializer("half", scalar(0.5))
                           .initializer("second", second)
                           .initializer("third", third)
                           .node("MatMul", {"x", "first"}, {"a"})
                           .node("Add", {"a", "bias"}, {"b"})
                           .node("Tanh", {"b"}, {"c"})
                           .node("Mul", {"c", "half"}, {"d"})
                           .node("Gemm", {"d", "second"}, {"e"})
                           .node("Gemm", {"e", "third"}, {"y"}, {{"transB", 1}})
                           .output("y", DType::f32, {"batch", 5});
    return model_of(graph);
  }

  OnnxModel model_of(const GraphWriter& graph) const { return OnnxModel(ModelWriter(graph).write(path("model.onnx"))); }

  /// The matrices are [out, in].
  Tensor<2> by_hand(const Tensor<2>& w1, const Tensor<2>& w2, const Tensor<2>& w3) const {
    return linear(linear(tanh(linear(x, w1) + bias) * 0.5, w2), w3);
  }

  AnyTensor result_of(const OnnxModel& model) const { return model({{"x", x}}).at("y"); }

  /// Three sums of up to 64 terms near 1, in any order.
  static void expect_same_sums(const AnyTensor& actual, const AnyTensor& expected) {
    EXPECT_EQ(actual.shape(), expected.shape());
    EXPECT_LE(max(abs(actual.to(expected.device()) - expected)).item<double>(),
              64 * f32_epsilon * max(abs(expected)).item<double>());
  }

  static std::vector<std::string> names_in(const NamedTensors& tensors) {
    std::vector<std::string> names;
    for (const auto& entry : tensors) names.push_back(entry.first);
    return names;
  }

  using Names = std::vector<std::string>;

  Generator generator{1};
  Tensor<2> first = randn({64, 32}, {.generator = &generator}) / 8;
  Tensor<1> bias = randn({32}, {.generator = &generator});
  Tensor<2> second = randn({32, 32}, {.generator = &generator}) / 6;
  Tensor<2> third = randn({5, 32}, {.generator = &generator}) / 6;
  Tensor<2> x = randn({7, 64}, {.generator = &generator});
};

TEST_F(OnnxModule, WeightsHaveTheFilesNamesAndStartFrozen) {
  OnnxModel model = network();
  EXPECT_TRUE(nn::parameters(model).empty());
  EXPECT_FALSE(result_of(model).requires_grad());
  nn::set_trainable(model, true);
  EXPECT_EQ(names_in(nn::parameters(model)), (Names{"first", "bias", "second", "third"}));
  expect_identical(nn::state_dict(model)[0].second, first);
}

TEST_F(OnnxModule, GradientsAreThoseOfTheSameCodeByHand) {
  OnnxModel model = network();
  nn::set_trainable(model, true);
  const Gradients found = backward(sum(square(result_of(model))));
  const Tensor<2> leaves[] = {first.require_grad(), second.require_grad(), third.require_grad()};
  const Gradients expected = backward(sum(square(by_hand(leaves[0].transpose(), leaves[1].transpose(), leaves[2]))));
  const NamedTensors parameters = nn::parameters(model);
  expect_same_sums(found[parameters[0].second], expected[leaves[0]]);
  expect_same_sums(found[parameters[2].second], expected[leaves[1]]);
  expect_same_sums(found[parameters[3].second], expected[leaves[2]]);
}

TEST_F(OnnxModule, ACallSeesAStepAndALoadedState) {
  OnnxModel model = network();
  nn::set_trainable(model, true);
  const AnyTensor before = result_of(model).detach();
  const NamedTensors state = nn::state_dict(model);
  Sgd optimizer(nn::parameters(model), {.learning_rate = 0.1});
  optimizer.step(backward(mean(square(result_of(model)))));
  EXPECT_LT(mean(square(result_of(model))).item<float>(), mean(square(before)).item<float>());
  nn::load_state_dict(model, state);
  expect_identical(result_of(model), before);
}

TEST_F(OnnxModule, StatisticsSettingsAndMasksAreNotTrained) {
  const auto graph = GraphWriter()
                         .input("x", DType::f32)
                         .initializer("gain", ones({2}))
                         .initializer("shift", zeros({2}))
                         .initializer("mean", zeros({2}))
                         .initializer("variance", ones({2}))
                         .initializer("scales", Tensor<1>{1, 1, 2})
                         .initializer("mask", Tensor<2>{{0}, {-std::numeric_limits<float>::infinity()}})
                         .node("BatchNormalization", {"x", "gain", "shift", "mean", "variance"}, {"a"})
                         .node("Resize", {"a", "", "scales"}, {"b"})
                         .node("Add", {"b", "mask"}, {"y"})
                         .output("y");
  OnnxModel model = model_of(graph);
  nn::set_trainable(model, true);
  EXPECT_EQ(names_in(nn::parameters(model)), (Names{"gain", "shift"}));
  EXPECT_EQ(names_in(nn::state_dict(model)), (Names{"gain", "shift", "mean", "variance", "mask"}));
  nn::quantize(model, Scheme::int8_symmetric());
  EXPECT_EQ(model({{"x", ones({1, 2, 3})}}).at("y").shape(), (Shape{1, 2, 6}));
}

TEST_F(OnnxModule, ConstantsAreTheWeightsOfAFileWithoutInitializers) {
  OnnxModel model =
      model_of(GraphWriter().input("x", DType::f32).constant("w", first).node("MatMul", {"x", "w"}, {"y"}).output("y"));
  nn::set_trainable(model, true);
  EXPECT_EQ(names_in(nn::parameters(model)), Names{"w"});
}

TEST_F(OnnxModule, BranchesMayHaveWeightsOfOneName) {
  const auto branch = [](double value) {
    return GraphWriter().initializer("w", full({2}, value)).node("Mul", {"x", "w"}, {"z"}).output("z");
  };
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .input("c", DType::boolean)
                                 .node("If", {"c"}, {"y"}, {{"then_branch", branch(2)}, {"else_branch", branch(3)}})
                                 .output("y"));
  EXPECT_EQ(names_in(nn::state_dict(model)), (Names{"w", "w#2"}));
  expect_values(model({{"x", ones({2})}, {"c", scalar(false)}}).at("y"), {3, 3});
}

TEST_F(OnnxModule, RepeatedNamesAreThoseOfTheFilesWeights) {
  const auto unread = GraphWriter().initializer("w", full({2}, 2.0)).output("x");
  const auto read = GraphWriter().initializer("w", full({2}, 3.0)).node("Mul", {"x", "w"}, {"z"}).output("z");
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .input("c", DType::boolean)
                                 .node("If", {"c"}, {"y"}, {{"then_branch", unread}, {"else_branch", read}})
                                 .output("y"));
  EXPECT_TRUE(nn::load_state_dict(model, inspect_onnx(path("model.onnx")).weights, {.strict = false}).missing.empty());
  expect_values(model({{"x", ones({2})}, {"c", scalar(false)}}).at("y"), {3, 3});
}

TEST_F(OnnxModule, TablesFromFormulasAreNeitherTrainedNorRounded) {
  const Tensor<1> frequencies = exp(arange(32).to<Float>() / -4);
  const Tensor<2> angles = arange(7).to<Float>().unsqueeze(1) * frequencies;
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .initializer("frequencies", frequencies.unsqueeze(0))
                                 .initializer("sines", sin(angles))
                                 .initializer("basis", cos(angles.transpose()))
                                 .initializer("scale", full({1}, 0.3))
                                 .initializer("gain", full({1}, 0.3))
                                 .initializer("rates", frequencies)
                                 .node("MatMul", {"x", "frequencies"}, {"a"})
                                 .node("Cast", {"a"}, {"b"}, {{"to", 1}})
                                 .node("Sin", {"b"}, {"c"})
                                 .node("Cos", {"b"}, {"d"})
                                 .node("Mul", {"c", "scale"}, {"e"})
                                 .node("Mul", {"d", "scale"}, {"f"})
                                 .node("Sum", {"e", "f", "sines"}, {"g"})
                                 .node("Mul", {"g", "rates"}, {"h"})
                                 .node("Sin", {"h"}, {"i"})
                                 .node("Mul", {"i", "gain"}, {"j"})
                                 .node("MatMul", {"j", "basis"}, {"y"})
                                 .output("y"));
  const auto predict = [&] { return model({{"x", full({7, 1}, 1000.0)}}).at("y"); };
  const AnyTensor expected = predict();
  nn::quantize(model, Scheme::int8_symmetric());
  expect_identical(predict(), expected);
  nn::set_trainable(model, true);
  EXPECT_EQ(names_in(nn::parameters(model)), (Names{"gain", "rates"}));
}

TEST_F(OnnxModule, AWeightHasItsRoleThroughIdentityAndBranches) {
  const auto branch = GraphWriter().output("bias");
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .input("c", DType::boolean)
                                 .initializer("w", first)
                                 .initializer("bias", bias)
                                 .node("Identity", {"w"}, {"also w"})
                                 .node("If", {"c"}, {"b"}, {{"then_branch", branch}, {"else_branch", branch}})
                                 .node("Gemm", {"x", "also w", "b"}, {"y"})
                                 .output("y"));
  nn::quantize(model, Scheme::q8_0());
  EXPECT_EQ(names_in(nn::state_dict(model)), (Names{"w.T", "bias"}));
  const FloatActivations exact;
  expect_same_sums(model({{"x", x}, {"c", scalar(true)}}).at("y"),
                   linear(x, quantize(first.transpose(), Scheme::q8_0())) + bias);
}

TEST_F(OnnxModule, MatricesAreQuantizedAlongTheirSummedAxis) {
  for (const Scheme scheme : {Scheme::q4_0(), Scheme::int8_symmetric().per_channel(0)}) {
    OnnxModel model = network();
    nn::quantize(model, scheme);
    const FloatActivations exact;
    expect_same_sums(result_of(model), by_hand(quantize(first.transpose(), scheme),
                                               quantize(second.transpose(), scheme), quantize(third, scheme)));
    EXPECT_EQ(names_in(nn::state_dict(model)), (Names{"first.T", "bias", "second.T", "third"}));
  }
}

TEST_F(OnnxModule, AQuantizedStateLoadsWhicheverWayTheModelHoldsIt) {
  const Scheme scheme = Scheme::q8_0();
  OnnxModel quantized = network();
  const NamedTensors plain_state = nn::state_dict(quantized);
  nn::quantize(quantized, scheme);
  const AnyTensor expected = result_of(quantized);
  save(path("state.safetensors"), nn::state_dict(quantized));

  OnnxModel loaded = network();
  nn::load_state_dict(loaded, load(path("state.safetensors")));
  expect_identical(result_of(loaded), expected);
  nn::load_state_dict(loaded, plain_state);
  expect_identical(result_of(loaded), expected);

  OnnxModel on_the_way = network();
  nn::load_state_dict(on_the_way, plain_state, {.scheme = scheme});
  expect_identical(result_of(on_the_way), expected);

  // Plain again, the matrices stay transposed, and still fit a model that was never quantized.
  nn::transform(quantized, [](const std::string& /*name*/, const AnyTensor& weight) { return dequantize(weight); });
  OnnxModel never_quantized = network();
  nn::load_state_dict(never_quantized, nn::state_dict(quantized));
  expect_same_sums(result_of(never_quantized), result_of(quantized));
  EXPECT_ERROR(ValueError, "both stand for",
               nn::load_state_dict(loaded, merge_states(plain_state, NamedTensors{{"second.T", second}})));
}

TEST_F(OnnxModule, FollowsItsWeightsToAnotherDtype) {
  OnnxModel model = network();
  const AnyTensor expected = result_of(model);
  expect_identical(model({{"x", x.to(DType::f64)}}).at("y"), expected);
  nn::to(model, DType::f64);
  const AnyTensor found = model({{"x", x.to(DType::f64)}}).at("y");
  EXPECT_EQ(found.dtype(), DType::f64);
  expect_same_sums(found, expected);
}

TEST_F(OnnxModule, RunsUnderAutocastAsCodeByHandDoes) {
  const Autocast scope(DType::bf16);
  expect_same_sums(result_of(network()), by_hand(first.transpose(), second.transpose(), third));
}

TEST_F(OnnxModule, KeepsRotaryAnglesExactUnderAutocast) {
  const Tensor<2> frequencies = {{1}, {0.1}};
  const Tensor<2> positions = {{1, 257, 1001}};
  const OnnxModel model = model_of(
      GraphWriter().input("x", DType::f32).initializer("w", frequencies).node("MatMul", {"w", "x"}, {"y"}).output("y"));
  const Autocast scope(DType::bf16);
  EXPECT_EQ(model({{"x", positions}}).at("y").to_vector<float>(), (frequencies * positions).to_vector<float>());
}

TEST_F(OnnxModule, FollowsItsWeightsToADevice) {
  const Device device = devices().back();
  if (device == Device::cpu()) GTEST_SKIP() << "there is no GPU and no OpenCL device";
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .initializer("w", first)
                                 .constant("table", second.narrow(0, 0, 7))
                                 .node("MatMul", {"x", "w"}, {"a"})
                                 .node("Shape", {"a"}, {"shape"})
                                 .node("Add", {"a", "table"}, {"b"})
                                 .node("Reshape", {"b", "shape"}, {"y"})
                                 .output("y")
                                 .output("shape"));
  const AnyTensor expected = result_of(model);
  nn::to(model, device);
  nn::set_trainable(model, true);
  const auto results = model({{"x", x}});
  EXPECT_EQ(results.at("y").device(), device);
  EXPECT_EQ(results.at("shape").device(), device);
  expect_same_sums(results.at("y"), expected);
  expect_same_sums(backward(sum(results.at("y")))[nn::parameters(model)[0].second],
                   matmul(x.transpose(), ones({7, 32})));
}

TEST_F(OnnxModule, ServesSeveralThreads) {
  OnnxModel model = network();
  nn::quantize(model, Scheme::q8_0(), [](const std::string& name) { return name == "first"; });
  std::vector<AnyTensor> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (AnyTensor& result : results) {
      threads.emplace_back([&] {
        for (int call = 0; call < 20; ++call) result = result_of(model).eval();
      });
    }
  }
  for (const AnyTensor& result : results) expect_identical(result, result_of(model));
}

TEST_F(OnnxModule, ResultsAreIndependentOfWeightsAndInputs) {
  const OnnxModel model = model_of(GraphWriter()
                                       .input("x", DType::f32)
                                       .initializer("w", ones({2}))
                                       .node("Transpose", {"x"}, {"y"})
                                       .output("y")
                                       .output("w"));
  const Tensor<2> input = ones({2, 3});
  for (const auto& [name, result] : model({{"x", input}})) result.fill(5);
  expect_all(input, 1);
  expect_all(model({{"x", input}}).at("w"), 1);
}

TEST_F(OnnxModule, AWrongInputIsNamed) {
  const OnnxModel model = network();
  EXPECT_ERROR(ShapeError, R"(the input "x" is f32 [7, 63], and must be f32 [batch, 64])",
               model({{"x", ones({7, 63})}}));
  EXPECT_ERROR(ShapeError, "is f32 [64], and must be f32 [batch, 64]", model({{"x", ones({64})}}));
  EXPECT_ERROR(TypeError, "is i64 [7, 64], and must be f32 [batch, 64]", model({{"x", ones<Int>({7, 64})}}));
  EXPECT_ERROR(ValueError, R"(the input "x" is missing)", model({}));
  EXPECT_ERROR(ValueError, R"(there is no input "z"; the model takes "x")", model({{"x", x}, {"z", x}}));
  EXPECT_ERROR(TypeError, "is a sequence", model.run({{"x", std::vector<AnyTensor>{x}}}));
}

TEST_F(OnnxModule, IntegersAreConvertedOnlyIfTheyFit) {
  const OnnxModel model = model_of(GraphWriter().input("x", DType::u8).node("Identity", {"x"}, {"y"}).output("y"));
  expect_identical(model({{"x", Tensor<1, Int>{0, 255}}}).at("y"), Tensor<1, Int>{0, 255}.to(DType::u8));
  EXPECT_ERROR(ValueError, "do not fit", model({{"x", Tensor<1, Int>{256}}}));
  EXPECT_ERROR(ValueError, "do not fit", model({{"x", Tensor<1, Int>{-1}.to(DType::i8)}}));
}

TEST_F(OnnxModule, AnInitializerThatIsAnInputIsItsDefault) {
  OnnxModel model = model_of(GraphWriter()
                                 .input("x", DType::f32)
                                 .input("w", DType::f32)
                                 .initializer("w", ones({64, 1}))
                                 .node("MatMul", {"x", "w"}, {"y"})
                                 .output("y"));
  EXPECT_TRUE(model.inputs().at(1).is_optional);
  nn::quantize(model, Scheme::q4_0());
  const FloatActivations exact;
  expect_values(model({{"x", ones({1, 64})}}).at("y"), {64});
  expect_values(model({{"x", ones({1, 64})}, {"w", full({64, 1}, 2.0)}}).at("y"), {128});
}

TEST_F(OnnxModule, AnErrorInsideNamesItsNode) {
  const OnnxModel model = model_of(GraphWriter()
                                       .input("a", DType::f32)
                                       .input("b", DType::f32)
                                       .node("Add", {"a", "b"}, {"y"}, {}, "sum")
                                       .output("y"));
  EXPECT_ERROR(ShapeError, R"(node "sum" (Add): )", model({{"a", ones({2})}, {"b", ones({3})}}));
}

TEST_F(OnnxModule, IsAMemberOfOtherModules) {
  struct Classifier {
    OnnxModel backbone;
    nn::Linear head{5, 2};
    KILN_MODULE(backbone, head)
  };
  Classifier classifier{network()};
  EXPECT_EQ(names_in(nn::parameters(classifier)), (Names{"head.weight", "head.bias"}));
  EXPECT_EQ(nn::state_dict(classifier)[0].first, "backbone.first");
}

}  // namespace
}  // namespace kiln::test
