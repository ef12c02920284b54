// Averaging gradients, during the backward pass and after it. Every rank runs these.
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <stdexcept>

#include "kiln/distributed.h"
#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/expect.h"

namespace {

std::int64_t bytes_sent = 0;

}  // namespace

// MPI's profiling interface lets a program stand between a library and MPI.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request* request) {
  bytes_sent += count;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

namespace kiln::test {
namespace {

/// Enough f32 elements to travel alone, and no multiple of 2 or 3.
constexpr std::int64_t lone = 40'001;

/// `x`, but the backward pass calls `action` when it comes by.
Tensor<0> with_action(const Tensor<0>& x, const std::function<void()>& action) {
  const auto rule = [action](const Tensor<0>& gradient, const Tensor<0>& /*input*/) {
    action();
    return gradient;
  };
  return CustomOperation("action", [](const Tensor<0>& input) { return input.clone(); }, rule)(x);
}

class Averaged : public testing::Test {
 protected:
  /// The mean of the gradients of `loss_of(rank)`, all computed here, and added in the order of the ranks.
  void expect_mean(const Gradients& actual, const std::vector<AnyTensor>& leaves,
                   const std::function<Tensor<0>(int rank)>& loss_of, Where where = Where::current()) const {
    Gradients total;
    for (int other = 0; other < size; ++other) {
      if (const Tensor<0> loss = loss_of(other); loss.requires_grad()) total += backward(loss);
    }
    for (const AnyTensor& leaf : leaves) {
      ASSERT_EQ(actual.contains(leaf), total.contains(leaf)) << "line " << where.line();
      if (!total.contains(leaf)) continue;
      EXPECT_EQ(actual[leaf].device(), leaf.device());
      expect_identical(actual[leaf], total[leaf].to(Device::cpu()) / size, where);
    }
  }

  /// Checks both ways to average, with a bucket for each leaf and with large ones.
  void check(const std::vector<AnyTensor>& leaves, const std::function<Tensor<0>(int rank)>& loss_of,
             Where where = Where::current()) const {
    for (const std::int64_t bytes : {0, 1 << 20}) {
      expect_mean(backward(world, loss_of(rank), leaves, {.bucket_bytes = bytes}), leaves, loss_of, where);
      const Tensor<0> loss = loss_of(rank);
      Gradients gradients = loss.requires_grad() ? backward(loss) : Gradients();
      average_gradients(world, gradients, leaves, {.bucket_bytes = bytes});
      expect_mean(gradients, leaves, loss_of, where);
    }
  }

  void SetUp() override { seed(5); }

  const Communicator world = Communicator::world();
  const int rank = world.rank();
  const int size = world.size();
};

TEST_F(Averaged, GradientsOfAnySizeLayoutAndDeviceHaveTheBitsOfASumInOrder) {
  for (const Device device : devices()) {
    const auto leaf = [&](const Shape& shape) { return randn(shape).to(device).require_grad(); };
    const auto one = leaf({});
    const auto empty = leaf({0, 3});
    const auto matrix = leaf({5, 7});
    const auto large = leaf({lone});
    const auto wide = randn({3}, {.dtype = DType::f64}).require_grad();
    check({one, empty, matrix, wide, large}, [&](int r) {
      const Tensor<0> on_device = sin(one * (r + 1)).as<0>() + sum(empty) + sum(cos(matrix.transpose() * (r + 1))) +
                                  sum(large) * r + sum(square(large.narrow(0, r, 9)));
      return on_device.to(Device::cpu()) + sum(exp(wide * r)).to(DType::f32);
    });
  }
}

TEST_F(Averaged, ALongGradientTravelsInPieces) {
  const Tensor<1> leaf = zeros({800'003}).require_grad();
  const Tensor<1> ramp = arange(leaf.size()).to<Float>();
  const Gradients gradients = backward(world, sum(leaf * (ramp + 2 * rank)), {leaf});
  EXPECT_TRUE(all(gradients[leaf] == ramp + (size - 1)).item<bool>());
}

TEST_F(Averaged, RanksMayUseOtherLeavesInAnotherOrderOrNone) {
  std::vector<AnyTensor> leaves;
  for (const std::int64_t count : {lone, std::int64_t{2}, lone, std::int64_t{1}, std::int64_t{4}})
    leaves.emplace_back(randn({count}).require_grad());
  const auto chain = [&](std::initializer_list<std::size_t> indices) {
    Tensor<0> x = scalar(0.5);
    for (const std::size_t i : indices) x = mean(sin(leaves[i].as<1>() + x));
    return x;
  };
  check(leaves, [&](int r) { return r == 0 ? chain({0, 1, 2}) : r == 1 ? chain({2, 3, 1, 0, 2}) : chain({}); });
  check(leaves, [&](int r) { return r == size - 1 ? chain({3, 0}) : chain({}); });
  EXPECT_ERROR(GradientError, "tracked on no rank", backward(world, chain({}), leaves));
  EXPECT_EQ(backward(world, chain({1}), {}).size(), 1U);
}

TEST_F(Averaged, ALossMayBeALeafAndARuleMayGiveNothing) {
  const Tensor<0> leaf = scalar(2.0).require_grad();
  expect_all(backward(world, leaf, {leaf})[leaf], 1);
  const CustomOperation opaque(
      "opaque", [](const Tensor<0>& x) { return x.clone(); }, [](const auto&, const auto&) { return Tensor<0>(); });
  EXPECT_FALSE(backward(world, opaque(leaf), {leaf}).contains(leaf));
}

TEST_F(Averaged, ATiedLeafWaitsForItsEarliestUseEvenInACheckpoint) {
  const Tensor<1> tied = randn({lone}).require_grad();
  const Tensor<1> inner = randn({lone}).require_grad();
  const Tensor<1> last = randn({lone}).require_grad();
  check({tied, inner, tied, last}, [&](int r) {
    const auto nested = [&](const Tensor<1>& x) { return sin(x * inner + tied); };
    const auto block = [&, nested](const Tensor<1>& x) { return checkpoint(nested, x) * inner; };
    const Tensor<1> x = full({lone}, r + 1.0);
    return sum((r == 1 ? block(x) : checkpoint(block, x)) * last * tied);
  });
}

TEST_F(Averaged, GradientsAreSentWhileThePassGoesOn) {
  const Tensor<1> early = ones({lone}).require_grad();
  const Tensor<1> late = ones({lone}).require_grad();
  for (const std::vector<AnyTensor>& leaves : {std::vector<AnyTensor>{early, late}, {late, early}}) {
    std::int64_t sent_halfway = 0;
    const Tensor<0> half = with_action(sum(early), [&] { sent_halfway = bytes_sent; });
    bytes_sent = 0;
    expect_all(backward(world, sum(late * half), leaves)[late], lone);
    EXPECT_GE(sent_halfway, 4 * (lone - (lone + size - 1) / size));
  }
}

TEST_F(Averaged, ARuleMayCallACollective) {
  const Tensor<1> leaf = ones({lone}).require_grad();
  const Tensor<0> first = scalar(1.0).require_grad();
  const auto count = [&] { EXPECT_EQ(all_reduce(world, scalar(1), Reduction::sum).item<int>(), size); };
  expect_all(backward(world, sum(leaf * with_action(first, count)), {leaf, first})[first], lone);
  const auto nest = [&] { static_cast<void>(backward(world, first * 2, {first})); };
  EXPECT_ERROR(GradientError, "a gradient rule cannot", backward(world, with_action(first, nest), {first}));
}

TEST_F(Averaged, MicroBatchesAccumulateAndOtherLeavesStayLocal) {
  const Tensor<1> both = ones({lone}).require_grad();
  const Tensor<1> only_earlier = ones({2}).require_grad();
  const Tensor<1> local = ones({2}).require_grad();
  const Gradients earlier = backward((sum(both) + sum(only_earlier) + sum(local)) * (2 * rank));
  const Tensor<0> loss = sum(both * 3) + sum(local * 5);
  const Gradients total = backward(world, loss, {both, only_earlier}, {.accumulated = earlier, .keep_graph = true});
  expect_all(total[both], size + 2);
  expect_all(total[only_earlier], size - 1);
  expect_all(total[local], 2 * rank + 5);
  expect_all(earlier[both], 2 * rank);
  expect_all(backward(loss)[both], 3);
}

TEST_F(Averaged, HalvesAreNotRoundedOnTheWay) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const std::int64_t count : {std::int64_t{3}, lone}) {
      const Tensor<1> leaf = ones({count}, {.dtype = dtype}).require_grad();
      const auto times = [&](double factor) { return sum(leaf.to(DType::f32) * factor); };
      // Rounded to either dtype, the gradient of each rank would be 4096.
      const auto expect_unrounded = [&](Gradients gradients) {
        expect_type(gradients[leaf], dtype, {count});
        gradients += backward(times(-4096));
        expect_all(gradients[leaf], 1);
      };
      expect_unrounded(backward(world, times(4096) + times(1), {leaf}));
      Gradients earlier = backward(times(4096));
      expect_unrounded(backward(world, times(1), {leaf}, {.accumulated = earlier}));
      earlier += backward(times(1));
      average_gradients(world, earlier, {leaf});
      expect_unrounded(earlier);
    }
  }
}

TEST_F(Averaged, ANanOnOneRankReachesAll) {
  const Tensor<1> leaf = ones({2}).require_grad();
  const float nan = std::numeric_limits<float>::quiet_NaN();
  expect_values(backward(world, sum(leaf * Tensor<1>{rank == 0 ? nan : 1, 2}), {leaf})[leaf], {nan, 2});
}

TEST_F(Averaged, IfOneRanksPassThrowsAllDoAndGoOn) {
  const Tensor<1> early = ones({lone}).require_grad();
  const Tensor<1> late = ones({lone}).require_grad();
  const bool fails = rank == size - 1;
  const auto run = [&](const std::function<void()>& action) {
    const Tensor<0> half = with_action(sum(early), fails ? action : [] {});
    return backward(world, sum(late * half), {early, late});
  };
  EXPECT_ERROR(MemoryError, fails ? "no room" : "has failed: no room", run([] { throw MemoryError("no room"); }));
  const auto foreign = [] { throw std::logic_error("mine"); };
  if (fails) {
    EXPECT_ERROR(std::logic_error, "mine", run(foreign));
  } else {
    EXPECT_ERROR(Error, "mine", run(foreign));
  }

  const Tensor<0> loss = sum(square(late));
  if (fails) static_cast<void>(backward(loss));
  EXPECT_ERROR(GradientError, "consumed", backward(world, loss, {late}));
  EXPECT_ERROR(ShapeError, "not one", backward(world, fails ? AnyTensor(ones({2})) : AnyTensor(sum(late)), {late}));
  EXPECT_ERROR(ValueError, "no value", backward(world, fails ? Tensor<0>() : sum(late), {late}));
  expect_all(run([] {})[early], lone);
}

TEST_F(Averaged, ListsThatDifferThrowOnAll) {
  if (size == 1) GTEST_SKIP();
  const Tensor<1> a = ones({2}).require_grad();
  const Tensor<1> b = ones({2}).require_grad();
  const bool is_odd_one = rank == 1;
  EXPECT_ERROR(ValueError, "what tensor 1 is tied to", backward(world, sum(a), {a, is_odd_one ? a : b}));
  EXPECT_ERROR(ValueError, "differ in the name", backward(world, sum(a), NamedTensors{{is_odd_one ? "b" : "a", a}}));
  EXPECT_ERROR(GradientError, R"("b" is frozen on only one)",
               backward(world, sum(a), NamedTensors{{"b", is_odd_one ? b.detach() : b}}));
  EXPECT_ERROR(GradientError, "not a leaf", backward(world, sum(a), {b.detach()}));
  const std::vector<Tensor<1>> typed = {a, b};
  expect_all(backward(world, sum(a), {typed.begin(), typed.end()})[a], 1);
}

struct SmallNet {
  nn::Linear input{32, 4};
  nn::BatchNorm1d norm{4};
  nn::Linear output{4, 1};
  KILN_MODULE(input, norm, output)

  Tensor<2> operator()(const Tensor<2>& x) const { return output(norm(input(x))); }
};

TEST_F(Averaged, AModuleStartsFromTheRootsStateAndStaysInStep) {
  seed(static_cast<std::uint64_t>(rank));
  SmallNet net;
  const Tensor<2> x = randn({6, 32});
  static_cast<void>(net(x));
  const NamedTensors parameters = nn::parameters(net);
  const auto expect_agreement = [&](const NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) expect_identical(broadcast(world, tensor.detach()), tensor.detach());
  };
  const AnyTensor roots = broadcast(world, net.input.weight.detach(), size - 1);
  nn::load_state_dict(net, broadcast(world, nn::state_dict(net), size - 1));
  expect_agreement(nn::state_dict(net));
  expect_identical(net.input.weight.detach(), roots);

  Sgd optimizer(parameters);
  nn::set_trainable(net.norm, false);
  optimizer.step(backward(world, mean(square(net(x))), parameters));
  Gradients gradients = backward(mean(square(net(x))));
  average_gradients(world, gradients, parameters);
  EXPECT_EQ(gradients.size(), 4U);
  optimizer.step(gradients);
  expect_agreement(parameters);
}

TEST_F(Averaged, AQuantizedTensorOfAStateMustBeTheRootsAlready) {
  const auto state = [](double value) { return NamedTensors{{"w", quantize(full({2, 32}, value), Scheme::q8_0())}}; };
  EXPECT_EQ(broadcast(world, state(1)).front().second.dtype(), DType::qfloat);
  if (size > 1) EXPECT_ERROR(ValueError, R"("w" is quantized)", broadcast(world, state(rank == 1 ? 2 : 1)));
}

}  // namespace
}  // namespace kiln::test
