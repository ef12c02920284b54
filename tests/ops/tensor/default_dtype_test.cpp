// The default dtype decides what a user creates, and nothing else.
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "kiln/data.h"
#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/data.h"
#include "support/expect.h"
#include "support/sample_operations.h"

namespace kiln::test {
namespace {

class DoublesByDefault {
 public:
  DoublesByDefault() { set_default_dtype(DType::f64); }
  ~DoublesByDefault() { set_default_dtype(DType::f32); }
  DoublesByDefault(const DoublesByDefault&) = delete;
  DoublesByDefault& operator=(const DoublesByDefault&) = delete;
};

void expect_same_under_either_default(const std::function<std::vector<AnyTensor>()>& compute,
                                      Where where = Where::current()) {
  const std::vector<AnyTensor> expected = compute();
  const DoublesByDefault scope;
  const std::vector<AnyTensor> results = compute();
  ASSERT_EQ(results.size(), expected.size());
  for (std::size_t i = 0; i < results.size(); ++i) expect_identical(results[i], expected[i], where);
}

TEST(DefaultDtype, IsF32OrF64) {
  EXPECT_EQ(default_dtype(), DType::f32);
  EXPECT_ERROR(TypeError, "set_default_dtype: f16: the default is f32 or f64", (set_default_dtype(DType::f16), 0));
  const DoublesByDefault scope;
  EXPECT_EQ(default_dtype(), DType::f64);
  EXPECT_EQ(default_dtype(Complex), DType::c128);
  EXPECT_EQ(default_dtype(Int), DType::i64);
}

TEST(DefaultDtype, NewTensorsHaveIt) {
  const Tensor<1> single = {1, 2};
  const DoublesByDefault scope;
  const Tensor<1> tenths = {0.1, 0.1};
  KeyValueCache cache;
  cache.append(tenths.unsqueeze(0), tenths.unsqueeze(0));
  for (const AnyTensor& x : std::vector<AnyTensor>{tenths, full({2}, 0.1), scalar(0.1), arange(0.1, 0.5),
                                                   linspace(0.1, 0.1, 2), where(tenths > 0, 0.1, 0.2), cache.keys(),
                                                   data::collate(std::vector{tenths(0), tenths(1)})}) {
    EXPECT_EQ(x.dtype(), DType::f64);
    expect_all(x, 0.1);
  }
  for (const AnyTensor& x :
       std::vector<AnyTensor>{zeros({2}), ones({2}), eye(2), rand({2}), randn({2}), bernoulli(0.5, {2}),
                              one_hot<Float>(arange(2)), arange(2).to<Float>(), (single > 1).to<Float>()})
    EXPECT_EQ(x.dtype(), DType::f64);
  EXPECT_EQ(zeros<Complex>({2}).dtype(), DType::c128);
  for (const AnyTensor& x : std::vector<AnyTensor>{
           single.to<Float>(), single * 0.1, zeros_like(single), bernoulli(single / 2), to_tensor(std::vector{1.0F}),
           create<float>(2), dequantize(quantize(tenths, Scheme::int8_affine()))})
    EXPECT_EQ(x.dtype(), DType::f32);
}

class DefaultDtypeOfOperations : public testing::TestWithParam<int> {};

TEST_P(DefaultDtypeOfOperations, ChangesNoResultOrGradient) {
  for (const SampleOperation& sample : sample_operations(GetParam())) {
    SCOPED_TRACE(sample.text);
    for (const DType dtype : {DType::f32, DType::bf16}) {
      expect_same_under_either_default([&]() -> std::vector<AnyTensor> {
        const auto inputs = std::tuple(sample.first(dtype), sample.second(dtype));
        const auto [value, slope] = jvp(sample.function, inputs, inputs);
        const auto [by_a, by_b] = vjp(sample.function, inputs, value).product;
        return {value, slope, by_a, by_b};
      });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, DefaultDtypeOfOperations, testing::Range(0, sample_operation_parts));

struct ManyLayers {
  nn::Embedding embedding{5, 4, {.padding_index = 0}};
  nn::Conv1d convolution{3, 3, 1};
  nn::BatchNorm batch_norm{3};
  nn::PReLU activation;
  nn::Dropout1d dropout{0.1};
  nn::LSTM lstm{4, 4, {.batch_first = true}};
  nn::TransformerEncoderLayer encoder{4, 2, {.dim_feedforward = 4, .batch_first = true}};
  nn::RMSNorm norm{4};
  KILN_MODULE(embedding, convolution, batch_norm, activation, dropout, lstm, encoder, norm)

  Tensor<0> loss() {
    const Tensor<3> x = activation(batch_norm(convolution(embedding(Tensor<2, Int>{{1, 2, 0}, {4, 3, 3}}))));
    return cross_entropy(mean(norm(encoder(lstm(dropout(x)).output)), 1), Tensor<1, Int>{1, 3});
  }
};

TEST(DefaultDtype, NewLayersHaveIt) {
  const DoublesByDefault scope;
  ManyLayers net;
  AdamW optimizer(nn::parameters(net));
  const Tensor<0> loss = net.loss();
  EXPECT_EQ(loss.dtype(), DType::f64);
  optimizer.step(backward(loss));
  for (const auto& [name, tensor] : nn::state_dict(net))
    EXPECT_TRUE(tensor.kind() == Int || tensor.dtype() == DType::f64) << name;
  for (const auto& [name, tensor] : optimizer.state()) EXPECT_NE(tensor.dtype(), DType::f32) << name;
  EXPECT_EQ(nn::summary(net).find("f64"), std::string::npos);
}

TEST(DefaultDtype, ChangesNothingInTheTrainingOfOlderLayers) {
  std::vector<ManyLayers> nets;
  for (int i = 0; i < 2; ++i) {
    seed(1);
    nets.emplace_back();
  }
  expect_same_under_either_default([&] {
    seed(2);
    ManyLayers& net = nets[default_dtype() == DType::f32 ? 0 : 1];
    const NamedTensors leaves = nn::parameters(net);
    WeightAverage average(leaves);
    std::vector<AnyTensor> results;
    const auto step_with = [&](Optimizer&& optimizer) {
      Gradients gradients = backward(net.loss());
      results.emplace_back(clip_grad_norm(gradients, 0.1));
      optimizer.step(gradients);
      average.update(leaves);
      for (const auto& [name, tensor] : optimizer.state()) results.push_back(tensor);
    };
    step_with(Sgd(leaves, {.momentum = 0.9}));
    step_with(AdamW(leaves));
    step_with(RMSprop(leaves));
    step_with(Adagrad(leaves));
    step_with(Lion(leaves));
    step_with(MuonWithAdamW(leaves));
    for (const auto& [name, tensor] : nn::state_dict(net)) results.push_back(tensor);
    for (const auto& [name, tensor] : average.weights()) results.push_back(tensor);
    return results;
  });
}

TEST(DefaultDtype, ChangesNoQuantization) {
  expect_same_under_either_default([] {
    const Tensor<dynamic> x = floats(uniform(512, 1), {2, 256});
    std::vector<AnyTensor> results;
    for (const Scheme& scheme :
         {Scheme::int8_affine(), Scheme::int8_affine().per_channel(0), Scheme::q8_0(), Scheme::q4_k()}) {
      const Tensor<dynamic> weight = quantize(x, scheme);
      results.insert(results.end(), {dequantize(weight), linear(x, weight), fake_quantize(x, scheme)});
    }
    return results;
  });
}

}  // namespace
}  // namespace kiln::test
