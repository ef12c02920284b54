// The DLPack bridge with the system's header, which may be too old to define the versioned struct.
#include "kiln/interop/dlpack.h"

#include <gtest/gtest.h>

#include <thread>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/quantization.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Another library's tensor: 0 to 5 in shape [2, 3], until a test changes it.
struct DlpackProducer {
  DLManagedTensor* legacy() {
    managed = {tensor, this, [](DLManagedTensor* self) { ++static_cast<DlpackProducer*>(self->manager_ctx)->deleted; }};
    return &managed;
  }

  DLManagedTensorVersioned* versioned(std::uint64_t flags = 0, std::uint32_t major = 1, std::uint32_t minor = 0) {
    const auto deleter = [](DLManagedTensorVersioned* self) {
      ++static_cast<DlpackProducer*>(detail::dlpack::prefix_of(self).context)->deleted;
    };
    managed_versioned = {{major, minor, this, deleter}, flags, tensor};
    return reinterpret_cast<DLManagedTensorVersioned*>(&managed_versioned);
  }

  float memory[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  std::int64_t shape[2] = {2, 3};
  std::int64_t strides[2] = {3, 1};
  DLTensor tensor = {memory, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0};
  int deleted = 0;
  DLManagedTensor managed = {};
  detail::dlpack::Versioned managed_versioned = {};
};

using DlpackChange = void (*)(DlpackProducer& producer);

void expect_imported(DlpackChange change, const Shape& shape, const Values& values, Where where = Where::current()) {
  DlpackProducer producer;
  change(producer);
  expect_tensor(from_dlpack(producer.legacy()), shape, values, where);
  expect_tensor(from_dlpack(producer.versioned()), shape, values, where);
  EXPECT_EQ(producer.deleted, 2) << "line " << where.line();
}

template <class Refusal>
void expect_import_refused(const char* text, DlpackChange change) {
  SCOPED_TRACE(text);
  DlpackProducer producer;
  change(producer);
  EXPECT_ERROR(Refusal, text, from_dlpack(producer.legacy()));
  EXPECT_EQ(producer.deleted, 1);
  EXPECT_ERROR(Refusal, text, from_dlpack(producer.versioned()));
  EXPECT_EQ(producer.deleted, 2);
}

TEST(Dlpack, ImportsEveryLayout) {
  expect_imported([](auto&) {}, {2, 3}, {0, 1, 2, 3, 4, 5});
  expect_imported([](auto& p) { p.tensor.strides = nullptr; }, {2, 3}, {0, 1, 2, 3, 4, 5});
  expect_imported([](auto& p) { p.tensor.byte_offset = 20; }, {2, 3}, {5, 6, 7, 8, 9, 10});
  expect_imported([](auto& p) { p.strides[0] = 1, p.strides[1] = 4; }, {2, 3}, {0, 4, 8, 1, 5, 9});
  expect_imported([](auto& p) { p.strides[0] = 0; }, {2, 3}, {0, 1, 2, 0, 1, 2});
  expect_imported([](auto& p) { p.tensor.byte_offset = 44, p.strides[0] = -6, p.strides[1] = -2; }, {2, 3},
                  {11, 9, 7, 5, 3, 1});
  expect_imported([](auto& p) { p.shape[0] = 0, p.tensor.data = nullptr; }, {0, 3}, {});
  expect_imported([](auto& p) { p.tensor = {p.memory + 7, {kDLCPU, 0}, 0, p.tensor.dtype, nullptr, nullptr, 0}; }, {},
                  {7});
  expect_imported([](auto& p) { p.tensor.device.device_type = kDLCUDAHost; }, {2, 3}, {0, 1, 2, 3, 4, 5});
  // Only the sum of the pointer and the offset has to be aligned.
  expect_imported([](auto& p) { p.tensor.data = reinterpret_cast<char*>(p.memory) + 1, p.tensor.byte_offset = 3; },
                  {2, 3}, {1, 2, 3, 4, 5, 6});
}

TEST(Dlpack, ComplexStridesCountWholeElements) {
  DlpackProducer producer;
  producer.tensor.dtype = {kDLComplex, 64, 1};
  const AnyTensor z = from_dlpack(producer.legacy());
  expect_tensor(as_real(z), {2, 3, 2}, sequence(12));
  expect_values(as_real(from_dlpack(to_dlpack(z.transpose().slice(1).flip(0)))), {8, 9, 2, 3});
  expect_identical(as_real(from_dlpack(to_dlpack(z.to(DType::c128)))), counting({2, 3, 2}, DType::f64));
}

TEST(Dlpack, ARefusedTensorIsDeletedOnce) {
  expect_import_refused<TypeError>("from_dlpack: each element has 4 lanes", [](auto& p) { p.tensor.dtype.lanes = 4; });
  expect_import_refused<TypeError>("0 lanes", [](auto& p) { p.tensor.dtype.lanes = 0; });
  expect_import_refused<TypeError>("5 (complex) with 32 bits", [](auto& p) { p.tensor.dtype = {kDLComplex, 32, 1}; });
  expect_import_refused<TypeError>("code 0 with 4 bits", [](auto& p) { p.tensor.dtype = {kDLInt, 4, 1}; });
  expect_import_refused<TypeError>("code 6 with 1 bits", [](auto& p) { p.tensor.dtype = {6, 1, 1}; });
  expect_import_refused<DeviceError>("device type 4,", [](auto& p) { p.tensor.device.device_type = kDLOpenCL; });
  expect_import_refused<DeviceError>("there is no cuda:99", [](auto& p) { p.tensor.device = {kDLCUDA, 99}; });
  expect_import_refused<ShapeError>("has 9 axes; Kiln takes 0 to 8", [](auto& p) { p.tensor.ndim = 9; });
  expect_import_refused<ShapeError>("has -1 axes", [](auto& p) { p.tensor.ndim = -1; });
  expect_import_refused<ShapeError>("from_dlpack: ", [](auto& p) { p.shape[0] = -2; });
  expect_import_refused<ShapeError>("from_dlpack: ", [](auto& p) { p.shape[0] = p.shape[1] = std::int64_t{1} << 40; });
  expect_import_refused<ShapeError>("the offsets overflow", [](auto& p) { p.strides[0] = std::int64_t{1} << 62; });
  expect_import_refused<ValueError>("its shape is null", [](auto& p) { p.tensor.shape = nullptr; });
  expect_import_refused<ValueError>("the pointer is null",
                                    [](auto& p) { p.tensor.data = nullptr, p.tensor.byte_offset = 4; });
  expect_import_refused<ValueError>("from_dlpack: the pointer is not aligned",
                                    [](auto& p) { p.tensor.byte_offset = 2; });
  EXPECT_ERROR(ValueError, "the tensor is null", from_dlpack(static_cast<DLManagedTensor*>(nullptr)));
  EXPECT_ERROR(ValueError, "the tensor is null", from_dlpack(static_cast<DLManagedTensorVersioned*>(nullptr)));
}

TEST(Dlpack, OfAnotherMajorVersionOnlyTheDeleterIsUsed) {
  DlpackProducer producer;
  // Nothing follows the prefix, so AddressSanitizer reports a read past it.
  producer.versioned(0, 2, 1);
  const auto prefix = std::make_unique<detail::dlpack::Prefix>(producer.managed_versioned.prefix);
  EXPECT_ERROR(ValueError, "from_dlpack: the tensor is of DLPack 2.1, and Kiln reads 1.x",
               from_dlpack(reinterpret_cast<DLManagedTensorVersioned*>(prefix.get())));
  EXPECT_ERROR(ValueError, "DLPack 0.9", from_dlpack(producer.versioned(0, 0, 9)));
  EXPECT_EQ(producer.deleted, 2);
  expect_values(from_dlpack(producer.versioned(0, 1, 99)), sequence(6));
}

TEST(Dlpack, TheDeleterWaitsForTheLastViewAndMayBeNull) {
  DlpackProducer producer;
  AnyTensor view = from_dlpack(producer.legacy()).slice(1);
  view.fill(-1);
  EXPECT_EQ(producer.memory[3], -1);
  EXPECT_EQ(producer.deleted, 0);
  view = AnyTensor();
  EXPECT_EQ(producer.deleted, 1);

  DLManagedTensor* legacy = producer.legacy();
  DLManagedTensorVersioned* versioned = producer.versioned();
  legacy->deleter = nullptr;
  producer.managed_versioned.prefix.deleter = nullptr;
  expect_identical(from_dlpack(legacy), from_dlpack(versioned));
  EXPECT_EQ(producer.deleted, 1);
}

TEST(Dlpack, ReadOnlyMemoryIsNeverWrittenButMayChange) {
  DlpackProducer producer;
  const Tensor<2> x = from_dlpack(producer.versioned(1)).as<2>();
  const Tensor<2> copy = x.clone();
  producer.memory[0] = 9;
  EXPECT_EQ(x(0, 0), 9);
  EXPECT_EQ(copy(0, 0), 0);
  x(0, 1) = 7;
  expect_values(x, {9, 7, 2, 3, 4, 5});
  from_dlpack(producer.versioned(1)).fill(7);
  // Nor can it be written by way of another export.
  from_dlpack(to_dlpack(from_dlpack(producer.versioned(1)))).fill(7);
  EXPECT_EQ(producer.memory[1], 1);
  EXPECT_EQ(producer.deleted, 3);
}

TEST(Dlpack, ACopyMadeForKilnFuses) {
  std::vector<float> memory(deferred_length, 1);
  DlpackProducer producer;
  producer.tensor.data = memory.data();
  producer.tensor.strides = nullptr;
  producer.shape[0] = 1;
  producer.shape[1] = deferred_length;
  for (const std::uint64_t flags : {0U, 2U}) {
    const Meter meter;
    const Tensor<2> sum = from_dlpack(producer.versioned(flags)).as<2>() + 1;
    EXPECT_EQ(meter.kernels() == 0, flags == 2);
    expect_all(sum, 2);
  }
  EXPECT_EQ(producer.deleted, 2);
}

TEST(Dlpack, ExportsDescribeTheTensor) {
  const Tensor<dynamic> x = counting({2, 3}, DType::f64);
  const auto exported = [](const AnyTensor& view) {
    return std::shared_ptr<DLManagedTensor>(to_dlpack(view), [](DLManagedTensor* self) { self->deleter(self); });
  };
  const auto flipped = exported(x.flip(1));
  const DLTensor& tensor = flipped->dl_tensor;
  EXPECT_EQ(tensor.data, x.buffer<double>().data() + 2);
  EXPECT_EQ(tensor.byte_offset, 0U);
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  ASSERT_EQ(tensor.ndim, 2);
  EXPECT_EQ(Shape(std::span(tensor.shape, 2)), Shape({2, 3}));
  EXPECT_EQ(Strides(std::span(tensor.strides, 2)), Strides({3, -1}));
  EXPECT_TRUE(tensor.dtype.code == kDLFloat && tensor.dtype.bits == 64 && tensor.dtype.lanes == 1);

  EXPECT_NE(exported(x)->dl_tensor.strides, nullptr);
  EXPECT_EQ(exported(x.flip(0).narrow(0, 0, 1))->dl_tensor.strides[0], 3);
  EXPECT_EQ(exported(x.narrow(1, 1, 0))->dl_tensor.data, nullptr);
  EXPECT_EQ(exported(AnyTensor(x).to(DType::boolean))->dl_tensor.dtype.code, 6);
}

TEST(Dlpack, EveryDtypeAndLayoutComesBack) {
  const auto check = [](const AnyTensor& x) {
    expect_identical(from_dlpack(to_dlpack(x)), x);
    expect_identical(from_dlpack(to_dlpack_versioned(x)), x);
  };
  const AnyTensor x = counting({2, 3, 4});
  for (const DType dtype : float_dtypes) check(x.to(dtype));
  for (const DType dtype : int_dtypes) check(x.to(dtype));
  for (const AnyTensor& view : {x.to(DType::boolean), x.permute({2, 0, 1}), x.flip({0, 2}), x.slice(1, 2, 3),
                                x.narrow(1, 3, 0), x.slice(0, 1).expand({5, 4})}) {
    check(view);
  }
}

TEST(Dlpack, AnExportKeepsTheMemoryUntilItIsDeleted) {
  const Meter meter;
  DLManagedTensor* legacy = to_dlpack(counting({deferred_length}));
  DLManagedTensorVersioned* versioned = to_dlpack_versioned(counting({deferred_length}));
  ones({deferred_length}).eval();  // it would get the memory, had that been freed
  EXPECT_EQ(static_cast<float*>(legacy->dl_tensor.data)[7], 7);
  expect_values(from_dlpack(versioned), sequence(deferred_length));
  EXPECT_GT(meter.live_bytes(), 0);
  std::thread(legacy->deleter, legacy).join();
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(Dlpack, RefusesToExportWhatIsNotPlain) {
  EXPECT_ERROR(TypeError, "to_dlpack: a quantized tensor", to_dlpack(quantize(ones({4}), Scheme::int8_affine())));
  EXPECT_ERROR(GradientError, "to_dlpack_versioned: this [2] tensor is tracked",
               to_dlpack_versioned(ones({2}).require_grad()));
  EXPECT_ERROR(ValueError, "no value", to_dlpack(AnyTensor()));
}

}  // namespace
}  // namespace kiln::test
