// The DLPack bridge with libtorch at the other end, and with its 1.x header.
#include <ATen/DLConvertor.h>
#include <gtest/gtest.h>

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/interop/aten.h"
#include "kiln/interop/dlpack.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Both structs, in both directions, must give what the direct bridge gives.
void expect_dlpack_crossings(const AnyTensor& x) {
  const at::Tensor direct = to_aten(x);
  for (const at::Tensor& t : {at::fromDLPack(to_dlpack(x)), at::fromDLPackVersioned(to_dlpack_versioned(x))}) {
    EXPECT_EQ(t.scalar_type(), direct.scalar_type());
    EXPECT_TRUE(t.to(at::kDouble).equal(direct.to(at::kDouble)));
    if (x.size() > 0) {
      EXPECT_EQ(t.data_ptr(), direct.data_ptr());
    }
  }
  expect_identical(from_dlpack(at::toDLPack(direct)), x);
  expect_identical(from_dlpack(at::toDLPackVersioned(direct)), x);
}

TEST(DlpackBridge, KeepsEveryDtype) {
  const AnyTensor x = counting({2, 3});
  for (const DType dtype : float_dtypes) expect_dlpack_crossings(x.to(dtype));
  for (const DType dtype : int_dtypes) expect_dlpack_crossings(x.to(dtype));
  expect_dlpack_crossings(x.to(DType::boolean));
}

TEST(DlpackBridge, KeepsEveryLayout) {
  const AnyTensor x = counting({2, 3, 4});
  for (const AnyTensor& view :
       {x.permute({2, 0, 1}), x.slice(1, Range{1}, Range{1, 4, 2}), x.slice(1, 2, 3), x.narrow(1, 3, 0),
        x.unfold(2, 3, 1), x.slice(0, 1).expand({5, 4}), x.flip(0).narrow(0, 0, 1), x.flip(2).narrow(1, 0, 0)}) {
    expect_dlpack_crossings(view);
  }
}

TEST(DlpackBridge, EachSideSeesTheOthersWrites) {
  for (const std::int64_t length : lengths) {
    const Tensor<1> ours = ones({length}) + 1;
    const at::Tensor theirs = at::full({length}, 2.0F);
    for (const auto& [x, t] : {std::pair(ours, at::fromDLPack(to_dlpack(ours))),
                               std::pair(from_dlpack(at::toDLPackVersioned(theirs)).as<1>(), theirs)}) {
      const Tensor<1> before = x + 1;
      t.mul_(3);
      expect_all(before, 3);
      expect_all(x, 6);
      x += 1;
      EXPECT_TRUE(t.eq(7).all().item<bool>());
    }
  }
}

TEST(DlpackBridge, EitherSideMayGoFirst) {
  const Meter meter;
  at::Tensor t = at::fromDLPackVersioned(to_dlpack_versioned(counting({deferred_length})));
  ones({deferred_length}).eval();  // it would get the memory, had that been freed
  EXPECT_EQ(t[7].item<float>(), 7);
  t.reset();
  EXPECT_EQ(meter.live_bytes(), 0);

  float memory[] = {1, 2, 3};
  int released = 0;
  AnyTensor x = from_dlpack(at::toDLPack(at::from_blob(memory, {3}, [&](void* /*data*/) { ++released; })));
  expect_values(x, {1, 2, 3});
  EXPECT_EQ(released, 0);
  x = AnyTensor();
  EXPECT_EQ(released, 1);
}

TEST(DlpackBridge, TheReadOnlyFlagCrossesBothWays) {
  for (const bool immutable : {false, true}) {
    DLManagedTensorVersioned* exported = to_dlpack_versioned(ones({3}), {.immutable = immutable});
    EXPECT_EQ(exported->version.major, 1U);
    EXPECT_EQ(exported->flags, immutable ? DLPACK_FLAG_BITMASK_READ_ONLY : 0);
    exported->deleter(exported);
  }
  const at::Tensor t = at::ones({3});
  DLManagedTensorVersioned* taken = at::toDLPackVersioned(t);
  taken->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor<1> x = from_dlpack(taken).as<1>();
  x += 1;
  expect_all(x, 2);
  EXPECT_TRUE(t.eq(1).all().item<bool>());
}

TEST(DlpackBridge, ARefusedTensorIsReleased) {
  const at::Tensor real = at::ones({2});
  for (const at::Tensor& t : {at::zeros({2}, at::kComplexHalf), real.to(at::kFloat8_e5m2)}) {
    const std::size_t holders = t.storage().use_count() + t.use_count();
    EXPECT_ERROR(TypeError, "from_dlpack: Kiln has no dtype", from_dlpack(at::toDLPack(t)));
    EXPECT_ERROR(TypeError, "from_dlpack: Kiln has no dtype", from_dlpack(at::toDLPackVersioned(t)));
    EXPECT_EQ(t.storage().use_count() + t.use_count(), holders);
  }
  DLManagedTensorVersioned* later = at::toDLPackVersioned(real);
  later->dl_tensor.device.device_type = kDLMAIA;
  EXPECT_ERROR(DeviceError, "device type 17", from_dlpack(later));
}

}  // namespace
}  // namespace kiln::test
