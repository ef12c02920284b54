// What can be a member of a module, and the names that it gets.
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <memory>
#include <optional>

#include "nn/networks.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

static_assert(!std::is_copy_constructible_v<NormedBlock> && !std::is_copy_assignable_v<nn::Linear>);
static_assert(!std::is_copy_constructible_v<nn::Sequential> && std::is_nothrow_move_constructible_v<NormedBlock>);

Tensor<1> small_leaf() { return ones({2}).require_grad(); }

TEST(Module, NamesMembersOfEveryTypeInTheOrderListed) {
  struct Everything {
    Tensor<1> absent;
    AnyTensor untyped = small_leaf();
    Tensor<1> frozen = ones({2});
    Tensor<1, Int> counts = {1, 2};
    nn::Buffer<1> mean = zeros({2});
    nn::Buffer<1> table{ones({2}), {.persistent = false}};
    std::vector<std::vector<Tensor<1>>> grid = {{small_leaf()}, {small_leaf(), small_leaf()}};
    std::array<nn::PReLU, 2> pair = {nn::PReLU(), nn::PReLU()};
    std::optional<nn::PReLU> nothing;
    std::optional<nn::PReLU> something = nn::PReLU();
    std::unique_ptr<nn::PReLU> pointer = std::make_unique<nn::PReLU>();
    std::map<std::string, Tensor<1>> heads = {{"left", small_leaf()}};
    KILN_MODULE(heads, absent, untyped, frozen, counts, mean, table, grid, pair, nothing, something, pointer)
  };
  const Everything module;
  EXPECT_EQ(names_of(nn::parameters(module)),
            (Names{"heads.left", "untyped", "grid.0.0", "grid.1.0", "grid.1.1", "pair.0.weight", "pair.1.weight",
                   "something.weight", "pointer.weight"}));
  EXPECT_EQ(names_of(nn::state_dict(module, "m.")),
            (Names{"m.heads.left", "m.untyped", "m.frozen", "m.counts", "m.mean", "m.grid.0.0", "m.grid.1.0",
                   "m.grid.1.1", "m.pair.0.weight", "m.pair.1.weight", "m.something.weight", "m.pointer.weight"}));
  EXPECT_EQ(names_of(nn::parameters(module.pair)), (Names{"0.weight", "1.weight"}));
  expect_values(module.table * 2 + module.mean, {2, 2});
}

TEST(Module, MayBePrivateInheritedOrRecursive) {
  class Hidden {
    nn::PReLU default_;
    KILN_MODULE(default_)
  };
  struct Tree : nn::PReLU {
    std::vector<Tree> children;
    KILN_MODULE(weight, children)
  };
  Tree tree;
  tree.children.emplace_back().children.resize(1);
  EXPECT_EQ(names_of(nn::parameters(Hidden())), Names{"default.weight"});
  EXPECT_EQ(names_of(nn::parameters(tree)), (Names{"weight", "children.0.weight", "children.0.children.0.weight"}));
}

struct NamedAtRunTime {
  NamedTensors weights;
  nn::NoCopy no_copy = {};

  void visit_members(nn::Visitor& visitor) {
    for (auto& [name, tensor] : weights) visitor(name, tensor);
  }
};

TEST(Module, MaySupplyItsOwnVisit) {
  NamedAtRunTime module = {{{"onnx::MatMul_7", small_leaf()}, {"a.b", small_leaf()}}};
  nn::to(module, DType::f64);
  EXPECT_EQ(names_of(nn::parameters(module)), (Names{"onnx::MatMul_7", "a.b"}));
  EXPECT_EQ(module.weights[1].second.dtype(), DType::f64);
  module.weights.emplace_back("a.b", small_leaf());
  EXPECT_ERROR(ValueError, R"(state_dict: two tensors of the module are named "a.b")", nn::state_dict(module));
}

TEST(Module, RefusesAParameterThatIsNoLeaf) {
  TiedNetwork network;
  network.head.bias = zeros({10}).require_grad() * 2;
  EXPECT_ERROR(GradientError, R"(parameters: "head.bias" is a view or result of a leaf)", nn::parameters(network));
}

TEST(Module, RefusesElementsThatAreSharedByAccident) {
  const std::vector<Tensor<1>> copies(2, small_leaf());
  EXPECT_ERROR(ValueError, R"("0" and "1" are one tensor)", nn::parameters(copies));
  const Tensor<2> whole = ones({2, 2});
  EXPECT_ERROR(ValueError, "are views of the same elements", nn::state_dict(std::vector{whole, whole.transpose()}));
  EXPECT_EQ(nn::state_dict(std::vector{whole.slice(0), whole.slice(1)}).size(), 2U);
}

struct VisitedBase {
  virtual ~VisitedBase() = default;
  virtual void visit_members(nn::Visitor& visitor) = 0;
};

struct ListedBase {
  virtual ~ListedBase() = default;
  KILN_MODULE()
};

template <class Base>
struct DerivedLayer : Base {
  Tensor<1> gate = small_leaf();
  KILN_MODULE(gate)
};

TEST(Module, SeesThroughAPointerToABaseOnlyIfItsVisitIsVirtual) {
  const std::unique_ptr<VisitedBase> visited = std::make_unique<DerivedLayer<VisitedBase>>();
  EXPECT_EQ(names_of(nn::parameters(visited)), Names{"gate"});
  const std::unique_ptr<ListedBase> listed = std::make_unique<DerivedLayer<ListedBase>>();
  EXPECT_ERROR(TypeError, "virtual void visit_members", nn::parameters(listed));
}

TEST(Module, ElementsOfAVectorHaveTheirOwnWeightsAndKeepThemWhenMoved) {
  std::vector<NormedBlock> blocks(2);
  const NamedTensors parameters = nn::parameters(blocks);
  EXPECT_EQ(parameters.size(), 8U);
  EXPECT_TRUE(all(blocks[0].dense.weight != blocks[1].dense.weight));
  blocks.resize(100);
  EXPECT_TRUE(backward(sum(blocks[0].dense.weight)).contains(parameters[0].second));
}

TEST(Module, SetTrainingReachesEveryLayerAndYourOwnFlag) {
  struct Noisy {
    nn::Training training;
    nn::Sequential layers{nn::Dropout(), NormedBlock()};
    KILN_MODULE(training, layers)
  } module;
  EXPECT_TRUE(module.training);
  for (const bool training : {false, true}) {
    nn::set_training(module, training);
    EXPECT_EQ(module.training, training);
    EXPECT_EQ(module.layers.at<nn::Dropout>(0).training, training);
    EXPECT_EQ(module.layers.at<NormedBlock>(-1).norm.training, training);
  }
}

TEST(Module, FindsTheModulesOfAType) {
  TiedNetwork network;
  const auto found = nn::modules<nn::Linear>(network);
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0], std::pair(std::string("block.dense"), &network.block.dense));
  EXPECT_EQ(found[1], std::pair(std::string("head"), &network.head));
}

TEST(Module, SummaryShowsLikeLayersOnceAndCountsATiedWeightOnce) {
  struct Stack {
    TiedNetwork network;
    std::vector<nn::PReLU> slopes = std::vector<nn::PReLU>(3);
    KILN_MODULE(network, slopes)
  } module;
  nn::to(module, Device::cpu());
  nn::quantize(module.network.block, Scheme::q8_0());
  nn::set_trainable(module.slopes[2], false);
  EXPECT_EQ(nn::summary(module),
            R"(Layer                     Parameters  Tensors
Stack                          1,453
  network: TiedNetwork         1,450
    embedding: Embedding         320  weight [10, 32]
    block: NormedBlock         1,120
      dense: Linear            1,056  weight [32, 32] q8_0 frozen, bias [32]
      norm: BatchNorm             64  weight [32], bias [32], running_mean [32], running_var [32], num_batches_tracked [] i64
      dropout: Dropout             0
    head: Linear                  10  weight [10, 32] tied, bias [10]
  slopes                           3
    0-1: PReLU                 2 x 1  weight [1]
    2: PReLU                       1  weight [1] frozen
1,453 parameters, 428 of them trainable. All tensors take 3,068 bytes.
)");
}

TEST(Module, SummaryGivesEachOfManyTensorsARow) {
  struct Bank {
    std::vector<Tensor<1>> filters;
    KILN_MODULE(filters)
  } module;
  for (int i = 0; i < 9; ++i) module.filters.push_back(zeros({i < 8 ? 2 : 3}));
  nn::to(module, Device::cpu());
  EXPECT_EQ(nn::summary(module),
            R"(Layer      Parameters  Tensors
Bank               19
  filters          19
    0-7         8 x 2  [2] frozen
    8               3  [3] frozen
19 parameters, 0 of them trainable. All tensors take 76 bytes.
)");
}

}  // namespace
}  // namespace kiln::test
