// Sharing tensors with ONNX Runtime.
#include <gtest/gtest.h>

#include <thread>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/interop/onnxruntime.h"
#include "kiln/products.h"
#include "kiln/quantization.h"
#include "kiln/softmax.h"
#include "onnxruntime/models.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

constexpr ONNXTensorElementDataType ort_f32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr const char* x_name[] = {"x"};
constexpr const char* y_name[] = {"y"};

/// y = -x.
Ort::Session negation() { return onnx::session(onnx::input("x") + onnx::output("y") + onnx::node("y", "Neg", {"x"})); }

Ort::Value run_once(Ort::Session session, const Ort::Value& x) {
  return std::move(session.Run({}, x_name, &x, 1, y_name, 1)[0]);
}

Ort::Value allocated_by_ort(const std::vector<std::int64_t>& sizes, ONNXTensorElementDataType type = ort_f32) {
  return Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), sizes.data(), sizes.size(), type);
}

TEST(OrtBridge, RunsAModelBetweenKilnsOperations) {
  Ort::Session session = onnx::session(onnx::input("x") + onnx::input("w") + onnx::input("b") + onnx::output("y") +
                                       onnx::output("product") + onnx::node("product", "MatMul", {"x", "w"}) +
                                       onnx::node("sum", "Add", {"product", "b"}) + onnx::node("y", "Relu", {"sum"}));
  const Tensor<2> pixels = floats(whole_numbers(300 * 48, 1, 0, 255), {300, 48}).as<2>();
  const Tensor<2> x = (pixels - 128) / 64;
  // With multiples of 1/64, every sum is exact in any order.
  const Tensor<2> w = (floats(whole_numbers(10 * 48, 2, -64, 64), {10, 48}).as<2>() / 64).transpose();
  const Tensor<1> b = floats(whole_numbers(10, 3, -64, 64)).as<1>() / 64;

  const char* input_names[] = {"x", "w", "b"};
  const char* output_names[] = {"y", "product"};
  const Ort::Value inputs[] = {to_ort(x), to_ort(w.contiguous()), to_ort(b, {.immutable = true})};
  std::vector<Ort::Value> outputs = session.Run({}, input_names, inputs, 3, output_names, 2);

  const Tensor<2> y = from_ort(std::move(outputs[0]), {.immutable = true}).as<2>();
  expect_type(y, DType::f32, {300, 10});
  expect_values(softmax(y, 1), softmax(relu(matmul(x, w) + b), 1).to_vector<double>());
  expect_values(from_ort(std::move(outputs[1])), matmul(x, w).to_vector<double>());
}

TEST(OrtBridge, KeepsEveryDtype) {
  // ONNX's numbers, and ONNX Runtime's own casts, say what each dtype means.
  const std::pair<DType, int> pairs[] = {{DType::f32, 1},  {DType::u8, 2},   {DType::i8, 3},   {DType::u16, 4},
                                         {DType::i16, 5},  {DType::i32, 6},  {DType::i64, 7},  {DType::boolean, 9},
                                         {DType::f16, 10}, {DType::f64, 11}, {DType::u32, 12}, {DType::u64, 13},
                                         {DType::bf16, 16}};
  const AnyTensor source = floats({0, 1, 2, 3, 100, 127}, {2, 3});
  for (const auto& [ours, number] : pairs) {
    SCOPED_TRACE(to_string(ours));
    const auto theirs = static_cast<ONNXTensorElementDataType>(number);
    const AnyTensor x = source.to(ours);
    expect_identical(from_ort(run_once(onnx::session(onnx::cast(theirs, ort_f32)), to_ort(x))), x.to(DType::f32));
    expect_identical(from_ort(run_once(onnx::session(onnx::cast(ort_f32, theirs)), to_ort(source))), x);
  }
}

TEST(OrtBridge, KeepsEveryShape) {
  const Tensor<dynamic> x = counting({2, 3, 4});
  for (const Tensor<dynamic>& view : {x, x.slice(1, Range{1}), x.slice(1, 2, 3), x.narrow(1, 3, 0), counting({0}),
                                      x.flip(0).narrow(0, 0, 1), counting({1, 2, 1, 2, 1, 2, 1, 2})}) {
    EXPECT_EQ(Shape(to_ort(view).GetTensorTypeAndShapeInfo().GetShape()), view.shape());
    expect_identical(from_ort(run_once(negation(), to_ort(view))), -view);
  }
}

TEST(OrtBridge, ARunWritesIntoATensor) {
  Ort::Session session = negation();
  for (const std::int64_t length : lengths) {
    const Tensor<2> rows = zeros({2, length});
    const Tensor<2> copy = rows.clone();
    const Ort::Value x = to_ort(ones({length}) + 1);
    Ort::Value y = to_ort(rows.slice(1));
    session.Run({}, x_name, &x, 1, y_name, &y, 1);
    expect_all(rows.slice(0), 0);
    expect_all(rows.slice(1), -2);
    expect_all(copy, 0);
  }
  const Ort::Value x = to_ort(ones({3}));
  Ort::Value too_small = to_ort(zeros({2}));
  EXPECT_THROW(session.Run({}, x_name, &x, 1, y_name, &too_small, 1), Ort::Exception);
}

TEST(OrtBridge, ABindingSharesForAsLongAsItLives) {
  Ort::Session session = negation();
  const Tensor<1> x = ones({deferred_length});
  const Tensor<1> y = zeros({deferred_length});
  {
    Ort::IoBinding binding(session);
    binding.BindInput("x", to_ort(x));
    binding.BindOutput("y", to_ort(y));
    session.Run({}, binding);
    const Tensor<1> first = y * 2;
    x.assign(x + 4);
    session.Run({}, binding);
    expect_all(first, -2);
    expect_all(y, -5);
  }
  const Meter meter;
  const Tensor<1> pending = x + y;
  EXPECT_EQ(meter.kernels(), 0);
}

TEST(OrtBridge, CopiesNothing) {
  const Tensor<1> x = ones({deferred_length}).eval();
  const Meter meter;
  Ort::Value value = to_ort(x);
  Ort::Value& reference = value;
  EXPECT_EQ(reference.GetTensorData<float>(), x.buffer<float>().data());

  Ort::Value output = run_once(negation(), value);
  auto* memory = output.GetTensorMutableData<float>();
  const Tensor<1> y = from_ort(std::move(output)).as<1>();
  y(1) = 7;
  memory[2] = 8;
  EXPECT_EQ(memory[1], 7);
  EXPECT_EQ(y(2), 8);
  EXPECT_EQ(meter.bytes_copied(), 0);
}

TEST(OrtBridge, EitherSideMayGoFirst) {
  const Meter meter;
  {
    Ort::Session session = negation();
    Ort::IoBinding binding(session);
    binding.BindInput("x", to_ort(counting({deferred_length})));
    binding.BindOutput("y", Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
    ones({deferred_length}).eval();  // it would get the memory, had that been freed
    session.Run({}, binding);
    expect_values(from_ort(std::move(binding.GetOutputValues()[0])), sequence(deferred_length, 0, -1));
    EXPECT_GT(meter.live_bytes(), 0);
    std::thread([&] { binding.ClearBoundInputs(); }).join();
    EXPECT_EQ(meter.live_bytes(), 0);
  }

  const AnyTensor outlives_session = from_ort(run_once(negation(), to_ort(ones({deferred_length}))));
  run_once(negation(), to_ort(zeros({deferred_length})));
  expect_all(outlives_session, -1);

  AnyTensor back = from_ort(to_ort(counting({deferred_length}))).narrow(0, 1, 2);
  expect_values(back, {1, 2});
  back = AnyTensor();
  static_cast<void>(to_ort(counting({deferred_length}).narrow(0, 0, 0)));
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(OrtBridge, ImmutableMemoryFusesAndIsNeverWritten) {
  const Tensor<1> x = ones({deferred_length}).eval();
  const Ort::Value exported = to_ort(x, {.immutable = true});
  Ort::Value output = run_once(negation(), exported);
  const auto* memory = output.GetTensorData<float>();
  const Tensor<1> y = from_ort(std::move(output), {.immutable = true}).as<1>();
  const Meter meter;
  const Tensor<1> pending = x - y;
  EXPECT_EQ(meter.kernels(), 0);
  x(0) = 5;
  y(0) = 5;
  EXPECT_EQ(exported.GetTensorData<float>()[0], 1);
  EXPECT_EQ(memory[0], -1);
  expect_all(pending, 2);
}

TEST(OrtBridge, RefusesWhatOnnxRuntimeCannotExpress) {
  const Tensor<dynamic> x = counting({2, 3});
  EXPECT_ERROR(ShapeError, "to_ort: [3, 2] with strides [1, 3]: the other library takes only row-major memory",
               to_ort(x.transpose()));
  EXPECT_ERROR(ShapeError, "pass contiguous()", to_ort(x.flip(1)));
  EXPECT_ERROR(ShapeError, "pass contiguous()", to_ort(x.expand({2, 2, 3})));
  EXPECT_ERROR(TypeError, "no complex tensors; pass as_real(z)", to_ort(AnyTensor(x).to(DType::c64)));
  EXPECT_ERROR(TypeError, "to_ort: a quantized tensor", to_ort(quantize(x, Scheme::int8_affine())));
  EXPECT_ERROR(GradientError, "to_ort: this [2] tensor is tracked", to_ort(ones({2}).require_grad()));
  EXPECT_ERROR(ValueError, "no value", to_ort(AnyTensor()));
}

TEST(OrtBridge, RefusesWhatKilnCannotExpress) {
  EXPECT_ERROR(ValueError, "from_ort: the value is null", from_ort(Ort::Value(nullptr)));
  EXPECT_ERROR(TypeError, "from_ort: Kiln has no dtype for strings",
               from_ort(allocated_by_ort({2}, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)));
  EXPECT_ERROR(TypeError, "8-bit floats (ONNX element type 19)",
               from_ort(allocated_by_ort({2}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2)));
  EXPECT_ERROR(TypeError, "4-bit numbers", from_ort(allocated_by_ort({2}, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4)));
  EXPECT_ERROR(ShapeError, "has 9 axes; the most is 8", from_ort(allocated_by_ort({1, 1, 1, 1, 1, 1, 1, 1, 1})));

  const std::int64_t one = 1;
  EXPECT_ERROR(TypeError, "not a dense tensor",
               from_ort(Ort::Value::CreateSparseTensor(Ort::AllocatorWithDefaultOptions(), {&one, 1}, ort_f32)));
  float number = 0;
  const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  EXPECT_ERROR(DeviceError, "from_ort: the value is in Cuda memory",
               from_ort(Ort::Value::CreateTensor(gpu, &number, 1, &one, 1)));
  alignas(float) char bytes[8] = {};
  const Ort::MemoryInfo cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  EXPECT_ERROR(ValueError, "from_ort: the pointer is not aligned",
               from_ort(Ort::Value::CreateTensor(cpu, bytes + 1, 4, &one, 1, ort_f32)));
}

TEST(OrtBridge, ARefusedValueStaysWithTheCaller) {
  std::vector<Ort::Value> parts;
  parts.push_back(to_ort(counting({3})));
  Ort::Value list = Ort::Value::CreateSequence(parts);
  EXPECT_ERROR(TypeError, "of a sequence or a map, pass each GetValue(index)", from_ort(std::move(list)));
  // NOLINTNEXTLINE(bugprone-use-after-move)
  expect_values(from_ort(list.GetValue(0, Ort::AllocatorWithDefaultOptions())), {0, 1, 2});
}

}  // namespace
}  // namespace kiln::test
