// Here the system's DLPack header comes first and hides libtorch's, even if it is too old to have the versioned struct.
#include "kiln/interop/dlpack.h"
// The order is the point.
#include <ATen/DLConvertor.h>
#include <gtest/gtest.h>

#include "support/data.h"

namespace kiln::test {
namespace {

TEST(DlpackBridge, WorksWithTheSystemsHeaderFirst) {
  const AnyTensor x = counting({2, 3}).transpose();
  const at::Tensor t = at::fromDLPackVersioned(to_dlpack_versioned(x));
  t.mul_(2);
  expect_tensor(from_dlpack(at::toDLPackVersioned(t + 1)), {3, 2}, {1, 7, 3, 9, 5, 11});
  expect_identical(from_dlpack(at::toDLPack(at::fromDLPack(to_dlpack(x)).gt(4))),
                   AnyTensor(floats({0, 1, 0, 1, 0, 1}, {3, 2})).to(DType::boolean));
}

}  // namespace
}  // namespace kiln::test
