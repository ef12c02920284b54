// Sharing tensors with libtorch.
#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <thread>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/interop/aten.h"
#include "kiln/native.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

Values values_in_aten(const at::Tensor& t) {
  const at::Tensor packed = t.to(at::kDouble).contiguous();
  return {packed.data_ptr<double>(), packed.data_ptr<double>() + packed.numel()};
}

void expect_same_view(const AnyTensor& x, const at::Tensor& t) {
  EXPECT_EQ(x.shape(), Shape(t.sizes()));
  EXPECT_EQ(x.strides(), Strides(t.strides()));
  expect_values(x, values_in_aten(t));
}

TEST(AtenBridge, KeepsEveryDtype) {
  const std::pair<DType, at::ScalarType> pairs[] = {
      {DType::f32, at::kFloat},   {DType::f64, at::kDouble}, {DType::f16, at::kHalf},   {DType::bf16, at::kBFloat16},
      {DType::i64, at::kLong},    {DType::i32, at::kInt},    {DType::i16, at::kShort},  {DType::i8, at::kChar},
      {DType::u8, at::kByte},     {DType::u16, at::kUInt16}, {DType::u32, at::kUInt32}, {DType::u64, at::kUInt64},
      {DType::boolean, at::kBool}};
  for (const auto& [ours, theirs] : pairs) {
    const AnyTensor x = AnyTensor(counting({2, 3})).to(ours);
    EXPECT_EQ(to_aten(x).scalar_type(), theirs);
    expect_same_view(x, to_aten(x));
    const at::Tensor t = at::arange(-2, 4).to(at::kInt).to(theirs).view({2, 3});
    EXPECT_EQ(from_aten(t).dtype(), ours);
    expect_same_view(from_aten(t), t);
  }
}

TEST(AtenBridge, SharesComplexTensors) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const AnyTensor z = as_complex(counting({2, 3, 2}, dtype)).transpose().narrow(0, 1, 2);
    const at::Tensor t = to_aten(z);
    t.mul_(c10::complex<double>(0, 1));
    expect_values(as_real(z), {-3, 2, -9, 8, -5, 4, -11, 10});
    expect_identical(as_real(from_aten(t)), as_real(z));
    expect_identical(as_real(from_aten(t.conj().clone())), as_real(conj(z)));
  }
  struct alignas(8) {
    float before = 0;
    std::complex<float> number = {1, 2};
  } memory;
  const AnyTensor shifted = borrow(&memory.number, {1});
  EXPECT_ERROR(ValueError, "to_aten: the elements are not aligned to the 8 bytes of ComplexFloat", to_aten(shifted));
  EXPECT_EQ(values_in_aten(at::view_as_real(to_aten(shifted.clone()))), (Values{1, 2}));
}

TEST(AtenBridge, KeepsEveryLayout) {
  const Tensor<dynamic> x = counting({2, 3, 4});
  for (const Tensor<dynamic>& view :
       {x, x.permute({2, 0, 1}), x.slice(1, Range{1}, Range{1, 4, 2}), x.slice(1, 2, 3), x.narrow(1, 3, 0),
        x.unfold(2, 3, 1), Tensor<dynamic>(x.slice(0, 1).expand({5, 4})), counting({1, 2, 1, 2, 1, 2, 1, 2})}) {
    const at::Tensor t = to_aten(view);
    expect_same_view(view, t);
    expect_same_view(from_aten(t), t);
    EXPECT_EQ(to_aten(from_aten(t)).data_ptr(), t.data_ptr());
  }
  for (const at::Tensor& t : {at::empty({0, 3}), at::scalar_tensor(2.5), at::ones({1}).expand({3, 2})}) {
    expect_same_view(from_aten(t), t);
  }
  expect_same_view(zeros({3, 0}), to_aten(zeros({3, 0})));
}

TEST(AtenBridge, EachSideSeesTheOthersWrites) {
  for (const std::int64_t length : lengths) {
    const Tensor<1> pending = ones({length}) + 1;
    const at::Tensor theirs = at::full({length}, 2.0F);
    for (const auto& [x, t] : {std::pair(pending, to_aten(pending)), std::pair(from_aten(theirs).as<1>(), theirs)}) {
      t.mul_(3);
      expect_all(x, 6);
      x += 1;
      EXPECT_TRUE(t.eq(7).all().item<bool>());
      x.assign(zeros({length}));
      x(-1) = 4;
      EXPECT_EQ(t.sum().item<double>(), 4);
      EXPECT_EQ(x.buffer<float>().data(), t.data_ptr());
    }
  }
}

TEST(AtenBridge, OperationsSeeSharedInputsAsTheyWere) {
  for (const std::int64_t length : lengths) {
    const Tensor<1> ours = ones({length});
    const at::Tensor theirs = at::ones({length});
    for (const auto& [x, t] : {std::pair(ours, to_aten(ours)), std::pair(from_aten(theirs).as<1>(), theirs)}) {
      const Tensor<1> doubled = x * 2;
      const Tensor<1> copy = x.clone();
      const Tensor<1> weight = ones({length}).require_grad();
      const Tensor<0> loss = sum(weight * x);
      t.fill_(5);
      expect_all(doubled, 2);
      expect_all(copy, 1);
      expect_all(backward(loss)[weight], 1);
    }
  }
}

TEST(AtenBridge, TwoViewsOfOneMemoryMayBeCombinedInPlace) {
  const Tensor<dynamic> x = counting({deferred_length});
  x.flip(0) += from_aten(to_aten(x)).as<1>();
  expect_all(x, deferred_length - 1);
}

TEST(AtenBridge, LeavesOtherHoldersOfTheBlockAlone) {
  const Tensor<1> x = ones({deferred_length}).eval();
  const Tensor<1> copy = x.clone();
  const Tensor<1> pending = x + 1;
  const Tensor<1> view = x.flip(0);
  to_aten(x).fill_(9);
  expect_all(view, 9);
  expect_all(copy, 1);
  expect_all(pending, 2);

  const float constants[] = {1, 2};
  const Tensor<1> borrowed = borrow(constants, {2});
  to_aten(borrowed).zero_();
  expect_all(borrowed, 0);
  EXPECT_EQ(constants[1], 2);
}

TEST(AtenBridge, CopiesNothingAndUnpinsAfterwards) {
  const Tensor<1> x = ones({deferred_length}).eval();
  const Meter meter;
  {
    const at::Tensor t = to_aten(x);
    EXPECT_EQ(to_aten(x.slice(Range{1})).data_ptr<float>(), t.data_ptr<float>() + 1);
    const AnyTensor back = from_aten(t);
  }
  const Tensor<1> pending = x + 1;
  EXPECT_EQ(meter.bytes_copied(), 0);
  EXPECT_EQ(meter.kernels(), 0);
}

TEST(AtenBridge, EitherSideMayGoFirst) {
  const Meter meter;
  at::Tensor part = to_aten(counting({deferred_length})).slice(0, 1, 3);
  ones({deferred_length}).eval();  // it would get the memory, had that been freed
  EXPECT_EQ(values_in_aten(part), Values({1, 2}));
  EXPECT_GT(meter.live_bytes(), 0);
  std::thread([&] { part.reset(); }).join();
  EXPECT_EQ(meter.live_bytes(), 0);

  float memory[] = {1, 2, 3};
  bool released = false;
  AnyTensor x = from_aten(at::from_blob(memory, {3}, [&](void* /*data*/) { released = true; })).flip(0);
  EXPECT_FALSE(released);
  expect_values(x, {3, 2, 1});
  x = AnyTensor();
  EXPECT_TRUE(released);
}

TEST(AtenBridge, AtenCannotTakeTheMemoryAway) {
  const at::Tensor t = at::ones({4});
  const AnyTensor x = from_aten(t);
  EXPECT_THROW(t.resize_({4000}), c10::Error);
  t.set_(at::zeros({4}));
  expect_all(x, 1);
  EXPECT_THROW(to_aten(ones({4})).resize_({4000}), c10::Error);
}

TEST(AtenBridge, ImmutableMemoryFusesAndIsNeverWritten) {
  const Tensor<1> ours = ones({deferred_length}).eval();
  const Tensor<1> copy = ours.clone();
  const at::Tensor theirs = at::ones({deferred_length});
  const Meter whole;
  const at::Tensor exported = to_aten(ours, {.immutable = true});
  EXPECT_EQ(whole.bytes_copied(), 0);
  for (const auto& [x, t] :
       {std::pair(ours, exported), std::pair(from_aten(theirs, {.immutable = true}).as<1>(), theirs)}) {
    const Meter meter;
    const Tensor<1> pending = x + 1;
    EXPECT_EQ(meter.kernels(), 0);
    expect_all(pending, 2);
    x(0) = 5;
    x += 1;
    EXPECT_EQ(x(0), 6);
    EXPECT_TRUE(t.eq(1).all().item<bool>());
  }
}

TEST(AtenBridge, PinnedStorageStaysSharedWhenLentAsImmutable) {
  const Tensor<1> x = ones({3});
  const Buffer<float> buffer = x.buffer<float>();
  const at::Tensor t = to_aten(x, {.immutable = true});
  x.fill(2);
  EXPECT_EQ(buffer[0], 2);
  EXPECT_EQ(t.data_ptr(), buffer.data());
}

TEST(AtenBridge, TrackedTensorsCrossOnlyWithoutRecording) {
  const Tensor<1> leaf = ones({2}).require_grad();
  EXPECT_ERROR(GradientError, "to_aten: this [2] tensor is tracked", to_aten(leaf));
  EXPECT_ERROR(GradientError, "pass detach()", to_aten(leaf * 2, {.immutable = true}));
  to_aten(leaf.detach()).zero_();
  expect_all(leaf, 1);
  const Tensor<0> loss = sum(square(leaf));
  {
    const NoGrad no_grad;
    to_aten(leaf).fill_(3);
  }
  expect_all(leaf, 3);
  expect_all(backward(loss)[leaf], 2);

  const at::Tensor parameter = at::ones({2}).requires_grad_();
  EXPECT_ERROR(GradientError, "from_aten: the tensor requires a gradient", from_aten(parameter));
  expect_all(from_aten(parameter.detach()), 1);
  const at::NoGradGuard no_grad;
  EXPECT_FALSE(from_aten(parameter).requires_grad());
}

TEST(AtenBridge, RefusesWhatAtenCannotExpress) {
  const Tensor<dynamic> x = counting({2, 3});
  EXPECT_ERROR(ShapeError, "to_aten: [2, 3] with strides [3, -1]: the other library has no negative",
               to_aten(x.flip(1)));
  EXPECT_ERROR(TypeError, "to_aten: a quantized tensor", to_aten(quantize(x, Scheme::int8_affine())));
  EXPECT_ERROR(ValueError, "no value", to_aten(AnyTensor()));
  // A stride that addresses nothing is no obstacle.
  EXPECT_EQ(values_in_aten(to_aten(x.flip(0).narrow(0, 0, 1))), Values({3, 4, 5}));
  EXPECT_EQ(to_aten(x.flip(1).narrow(0, 0, 0)).numel(), 0);
}

TEST(AtenBridge, RefusesWhatKilnCannotExpress) {
  const at::Tensor t = at::ones({2, 2});
  EXPECT_ERROR(ValueError, "from_aten: the tensor is undefined", from_aten(at::Tensor()));
  EXPECT_ERROR(TypeError, "from_aten: Kiln has no dtype for ComplexHalf", from_aten(at::zeros({2}, at::kComplexHalf)));
  EXPECT_ERROR(ValueError, "lazily negated, conjugated", from_aten(at::complex(t, t).conj()));
  EXPECT_ERROR(TypeError, "no dtype for Float8_e5m2", from_aten(t.to(at::kFloat8_e5m2)));
  EXPECT_ERROR(TypeError, "no dtype for QInt8", from_aten(at::quantize_per_tensor(t, 0.1, 0, at::kQInt8)));
  EXPECT_ERROR(TypeError, "from_aten: the Sparse tensor has no strided memory", from_aten(t.to_sparse()));
  EXPECT_ERROR(TypeError, "from_aten: the tensor is nested", from_aten(at::_nested_tensor_from_tensor_list({t, t})));
  EXPECT_ERROR(ValueError, "lazily negated", from_aten(at::imag(at::complex(t, t).conj())));
  EXPECT_ERROR(ValueError, "lazily negated", from_aten(at::_efficientzerotensor({2})));
  EXPECT_ERROR(DeviceError, "from_aten: the tensor is on meta", from_aten(t.to(at::kMeta)));
  EXPECT_ERROR(ShapeError, "has 9 axes; the most is 8", from_aten(at::ones({1, 1, 1, 1, 1, 1, 1, 1, 1})));
  alignas(float) char bytes[8] = {};
  EXPECT_ERROR(ValueError, "from_aten: the pointer is not aligned", from_aten(at::from_blob(bytes + 1, {1})));
  expect_all(from_aten(at::_neg_view(t).clone()), -1);
}

TEST(SharedMemory, FollowsWhatTheOtherLibraryCanExpress) {
  using detail::Expressible;
  const Tensor<dynamic> x = counting({2, 3});
  const detail::SharedMemory flipped = detail::export_memory("export", x.flip(1), Expressible::any_strides, {});
  expect_values(detail::import_memory("take", flipped, {}), {2, 1, 0, 5, 4, 3});
  EXPECT_EQ(detail::export_memory("export", x.narrow(0, 1, 1).transpose(), Expressible::host_row_major, {}).strides,
            Strides({1, 1}));
  EXPECT_ERROR(ShapeError, "export: [3, 2] with strides [1, 3]: the other library takes only row-major memory",
               detail::export_memory("export", x.transpose(), Expressible::host_row_major, {}));
}

}  // namespace
}  // namespace kiln::test
