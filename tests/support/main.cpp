// Runs the tests, with `KILN_TEST_DEVICE` as the default device if that is set. In a build with CUDA, each kernel that
// they have run on a GPU is then also compiled for two NVIDIA cards, if `KILN_TEST_NVRTC` is set.
// `KILN_TEST_TARGET` names the only instruction set to test.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "backend/gpu/devices.h"
#include "backend/gpu/drivers/nvrtc.h"
#include "kiln/about.h"
#include "kiln/device.h"

namespace kiln::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet, or any more
class DeviceEnvironment : public testing::Environment {
 public:
  void SetUp() override {
    const char* name = std::getenv("KILN_TEST_DEVICE");
    if (name == nullptr) return;
    set_default_device(Device::parse(name));
    // The tests expect a bad index to be reported at once.
    detail::gpu::is_synchronous() = true;
  }

  void TearDown() override {
    if (std::getenv("KILN_TEST_NVRTC") == nullptr) return;
#ifdef KILN_WITH_CUDA
    for (detail::gpu::GpuBackend* backend : detail::gpu::open_backends()) {
      for (const std::string& source : backend->kernels().sources()) {
        for (const int capability : {80, 90})
          EXPECT_NO_THROW(detail::gpu::compile_for_cuda(source, capability)) << source;
      }
    }
#else
    FAIL() << "KILN_TEST_NVRTC is set, but Kiln was built without CUDA";
#endif
  }
};
// NOLINTEND(concurrency-mt-unsafe)

/// Hides the other instruction sets from Kiln, which must not have looked yet. Returns false if this one is missing.
bool keep_only_target(std::string_view name) {
  for (std::int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    if (name != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    return instruction_set() == name;
  }
  return false;
}

}  // namespace
}  // namespace kiln::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const char* target = std::getenv("KILN_TEST_TARGET");  // NOLINT(concurrency-mt-unsafe): no other thread runs yet
  if (target != nullptr && !kiln::test::keep_only_target(target)) {
    std::cerr << "KILN_TEST_TARGET: this machine or build has no " << target << '\n';
    return EXIT_FAILURE;
  }
  testing::AddGlobalTestEnvironment(new kiln::test::DeviceEnvironment);
  return RUN_ALL_TESTS();
}
