// Every rank runs these.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <limits>
#include <optional>

#include "backend/cpu/parallel/thread_count.h"
#include "kiln/distributed.h"
#include "kiln/kiln.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

class Distributed : public testing::Test {
 protected:
  const Communicator world = Communicator::world();
  const int rank = world.rank();
  const int size = world.size();
};

TEST_F(Distributed, AllReduceTakesAnyDtypeLayoutAndDevice) {
  for (const Device device : devices()) {
    const auto base = arange(35).reshape({5, 7}).transpose().flip(0);
    for (const DType dtype : {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i64, DType::u8}) {
      if (device != Device::cpu() && dtype != DType::f32) continue;
      const AnyTensor own = AnyTensor(base.contiguous() + rank).to(dtype).to(device).transpose();
      const auto check = [&](Reduction reduction, const Tensor<2, Int>& expected) {
        const AnyTensor result = all_reduce(world, own, reduction);
        EXPECT_EQ(result.dtype(), dtype);
        EXPECT_EQ(result.device(), device);
        EXPECT_EQ(result.to_vector<double>(), expected.transpose().to_vector<double>());
      };
      check(Reduction::sum, base * size + size * (size - 1) / 2);
      check(Reduction::max, base + size - 1);
      check(Reduction::min, base);
    }
  }
  EXPECT_EQ(all_reduce(world, scalar(2.0 * rank), Reduction::mean).item<double>(), size - 1);
  EXPECT_EQ(all_reduce(world, scalar(2), Reduction::prod).item<int>(), 1 << size);
  EXPECT_TRUE(all_reduce(world, scalar(rank == size - 1), Reduction::max).item<bool>());
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_ERROR(ValueError, "Reduction", all_reduce(world, scalar(1), static_cast<Reduction>(9)));
  EXPECT_EQ(all_reduce(world, zeros({0, 3}), Reduction::sum).shape(), (Shape{0, 3}));
  const double odd_one = rank == 0 ? std::numeric_limits<double>::quiet_NaN() : 1;
  EXPECT_TRUE(is_nan(all_reduce(world, scalar(odd_one), Reduction::max)).item<bool>());
}

TEST_F(Distributed, TheOthersMoveTheRightParts) {
  const Tensor<2, Int> own = (arange(2 * size) + 100 * rank).reshape({size, 2});
  EXPECT_EQ(broadcast(world, own, size - 1).to_vector<int>(), (own + 100 * (size - 1 - rank)).to_vector<int>());
  EXPECT_EQ(all_gather(world, scalar(rank)).to_vector<int>(), arange(size).to_vector<int>());
  const Tensor<2, Int> gathered = all_gather(world, own);
  EXPECT_EQ(gathered.shape(), (Shape{size * size, 2}));
  EXPECT_EQ(gathered(-1, -1), 100 * (size - 1) + 2 * size - 1);
  const Tensor<2, Int> share = reduce_scatter(world, own, Reduction::min);
  EXPECT_EQ(share.shape(), (Shape{1, 2}));
  EXPECT_EQ(share.to_vector<int>(), (std::vector{2 * rank, 2 * rank + 1}));
}

TEST_F(Distributed, ComplexTensorsKeepBothParts) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor<1> x = arange(5).to<Float>().to(dtype);
    const Tensor<1, Complex> z = make_complex(x, 2 * rank);
    expect_identical(as_real(all_reduce(world, z, Reduction::sum)), as_real(make_complex(x * size, size * (size - 1))));
    expect_identical(as_real(all_reduce(world, z, Reduction::mean)), as_real(make_complex(x, size - 1)));
    expect_identical(as_real(broadcast(world, z, size - 1)), as_real(make_complex(x, 2 * (size - 1))));
    expect_values(as_real(all_gather(world, z.flip(0)).slice(-2)), {1, 2.0 * (size - 1)});
    expect_values(as_real(reduce_scatter(world, z.slice(4).expand({size}), Reduction::mean)), {4, size - 1.0});
    EXPECT_ERROR(TypeError, "has no order, and so no max or min", all_reduce(world, z, Reduction::max));
  }
  const std::complex<double> unit(1, 1);
  std::complex<double> power = 1;
  for (int other = 0; other < size; ++other) power *= unit;
  EXPECT_EQ(all_reduce(world, to_tensor(std::vector{unit}), Reduction::prod).item<std::complex<double>>(), power);
}

TEST_F(Distributed, GradientsOfComplexLeavesAreAveraged) {
  const auto small = make_complex(ones({3}), 1).require_grad();
  const auto other = make_complex(ones({2}), 1).require_grad();
  const auto plain = ones({2}).require_grad();
  const auto large = make_complex(ones({10'001}, {.dtype = DType::f64}), 1).require_grad();
  const auto loss_of = [&](const Tensor<1, Complex>& z) { return sum(real(z) * (2 * rank) - imag(z) * (4 * rank)); };
  const Tensor<0> loss = loss_of(small) + loss_of(other) + sum(plain) + loss_of(large);
  const Gradients gradients = backward(world, loss, {small, plain, large, other});
  for (const Tensor<1, Complex>& leaf : {small, other, large}) {
    expect_all(real(gradients[leaf]), size - 1);
    expect_all(imag(gradients[leaf]), -2 * (size - 1));
  }
  expect_all(gradients[plain], 1);
}

TEST_F(Distributed, RanksThatDisagreeAllThrowAndGoOn) {
  if (size == 1) GTEST_SKIP();
  const bool is_odd_one = rank == 1;
  const auto x = ones({2});
  EXPECT_ERROR(ShapeError, "all_reduce: the tensor is [2] on rank 0, but [3] on rank 1",
               all_reduce(world, ones({is_odd_one ? 3 : 2}), Reduction::sum));
  EXPECT_ERROR(TypeError, "f64 on rank 1", all_gather(world, x.to(is_odd_one ? DType::f64 : DType::f32)));
  EXPECT_ERROR(ValueError, "ranks 0 and 1 differ", broadcast(world, x, is_odd_one ? 1 : 0));
  EXPECT_ERROR(ValueError, "rank 0 has called all_gather", is_odd_one ? broadcast(world, x) : all_gather(world, x));
  EXPECT_ERROR(ValueError, "no value on rank 1", all_gather(world, is_odd_one ? Tensor<1>() : x));
  EXPECT_ERROR(GradientError, "tracked on rank 1", all_gather(world, is_odd_one ? x.require_grad() : x));
  EXPECT_ERROR(ShapeError, "share evenly", reduce_scatter(world, ones({size + 1}), Reduction::sum));
  EXPECT_ERROR(TypeError, "has no mean", all_reduce(world, scalar(1), Reduction::mean));
  EXPECT_EQ(all_reduce(world, scalar(1), Reduction::sum).item<int>(), size);
}

TEST_F(Distributed, GradientsAreAveragedInBucketsOfAnySize) {
  const auto shared = ones({3, 5}).require_grad();
  const auto wide = ones({4}, {.dtype = DType::f64}).require_grad();
  const auto of_the_last = ones({2}).require_grad();
  const auto unused = ones({2}).require_grad();
  for (const std::int64_t bytes : {1, 1 << 20}) {
    const Tensor<0> loss = sum(shared) * (2 * rank) + sum(wide);
    Gradients gradients = backward(rank == size - 1 ? loss + sum(of_the_last) * size : loss);
    average_gradients(world, gradients, {shared, of_the_last, unused, wide}, {.bucket_bytes = bytes});
    expect_all(gradients[shared], size - 1);
    expect_all(gradients[wide], 1);
    expect_all(gradients[of_the_last], 1);
    EXPECT_FALSE(gradients.contains(unused));
    EXPECT_ERROR(GradientError, "tensor 1 is not a leaf", average_gradients(world, gradients, {shared, wide * 2}));
  }
}

TEST_F(Distributed, ABadIndexOnOneRanksGpuThrowsOnAll) {
  const Device device = devices().back();
  if (device == Device::cpu()) GTEST_SKIP() << "there is no GPU and no OpenCL device";
  const auto leaf = ones({3}).to(device).require_grad();
  const auto taken = take(leaf, 0, Tensor<1, Int>{0, rank == 0 ? 3 : 1}.to(device));
  EXPECT_ERROR(IndexError, "out of range on rank 0", all_gather(world, taken.detach()));
  Gradients gradients = backward(taken, ones({2}).to(device));
  EXPECT_ERROR(IndexError, "the gradient of tensor 0", average_gradients(world, gradients, {leaf}));
  EXPECT_EQ(all_reduce(world, scalar(1), Reduction::sum).item<int>(), size);
}

TEST_F(Distributed, AChildOfForkIsNoRankAndExits) {
  std::optional<Communicator> group(MPI_COMM_WORLD);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_ERROR(DeviceError, "all_gather: MPI cannot be used in a child of fork", all_gather(world, ones({2})));
    EXPECT_ERROR(DeviceError, "in a child of fork", Communicator::world());
    group.reset();
    std::exit(HasFailure() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe): the child has one thread
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(all_reduce(*group, scalar(1), Reduction::sum).item<int>(), size);
}

TEST_F(Distributed, AProgramsOwnCommunicatorServes) {
  MPI_Comm by_parity = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &by_parity);
  const Communicator group(by_parity);
  MPI_Comm_free(&by_parity);
  EXPECT_EQ(group.rank(), rank / 2);
  EXPECT_EQ(all_reduce(group, scalar(1), Reduction::sum).item<int>(), (size + 1 - rank % 2) / 2);
}

TEST_F(Distributed, RanksOnOneMachineShareItsCores) {
  EXPECT_EQ(thread_count(), std::max(detail::cpu::default_thread_count() / size, 1));
}

TEST_F(Distributed, DISABLED_TensorsGoPastTwoToThe31Elements) {
  set_memory_cache_limit(0);
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 6;
  const Tensor<1, Int> own = full({count}, 1, {.dtype = DType::u8}).eval();
  own(count - 1) = 10 * (rank + 1);
  const auto check = [&](const Tensor<1, Int>& result, int most, int last) {
    EXPECT_EQ(sum(result).item<std::int64_t>(), (count - 1) * most + last);
    EXPECT_EQ(result(count - 1), last);
  };
  check(all_reduce(world, own, Reduction::sum), size, 5 * size * (size + 1));
  check(broadcast(world, own, size - 1), 1, 10 * size);
  check(all_gather(world, own).narrow(0, (size - 1) * count, count), 1, 10 * size);
  const Tensor<1, Int> part = reduce_scatter(world, own, Reduction::sum);
  const int last = rank == size - 1 ? 5 * size * (size + 1) : size;
  EXPECT_EQ(sum(part).item<std::int64_t>(), (count / size - 1) * size + last);
}

}  // namespace
}  // namespace kiln::test
