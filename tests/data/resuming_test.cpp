// Positions, and training that goes on from a checkpoint.
#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <map>

#include "data/indices.h"
#include "io/scratch_files.h"
#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/process.h"

namespace kiln::test {
namespace {

using Resuming = ScratchFiles;

TEST(Position, CountsEpochsBatchesAndSteps) {
  data::Position position;
  EXPECT_EQ(position.step(), -1);
  IndexBatches seen;
  const auto batches = data::batches({.size = 2, .position = &position}, arange(3));
  while (position.epoch() < 2) {
    for ([[maybe_unused]] const auto& batch : batches)
      seen.push_back({position.epoch(), position.batch(), position.step()});
  }
  EXPECT_EQ(seen, (IndexBatches{{0, 0, 0}, {0, 1, 1}, {1, 0, 2}, {1, 1, 3}}));
  index_batches({.position = &position}, 0);
  EXPECT_EQ((IndexList{position.epoch(), position.batch(), position.step()}), (IndexList{3, -1, 3}));
}

TEST(Position, GivesASeedItsEpoch) {
  data::Position position;
  for (const int epoch : {0, 1}) {
    EXPECT_EQ(index_batches({.size = 4, .shuffle = true, .seed = 9, .shard = {1, 2}, .position = &position}, 20),
              index_batches({.size = 4, .shuffle = true, .seed = 9, .epoch = epoch, .shard = {1, 2}}, 20));
  }
}

TEST(Position, GoesOnAfterABreakWithoutLoadingEarlierItems) {
  std::atomic<int> loads = 0;
  const data::FunctionDataset set(10, [&](std::int64_t index) {
    ++loads;
    return index;
  });
  seed(4);
  const IndexBatches whole = index_batches({.size = 3, .shuffle = true}, 10);
  seed(4);
  data::Position position;
  const auto batches = data::batches({.size = 3, .shuffle = true, .workers = 2, .position = &position}, set);
  for ([[maybe_unused]] const auto& batch : batches) {
    if (position.batch() == 1) break;
  }
  loads = 0;
  EXPECT_EQ(indices_in(batches), IndexBatches(whole.begin() + 2, whole.end()));
  EXPECT_EQ(loads, 4);
}

TEST(Position, RefusesOtherBatchesWithinAnEpoch) {
  data::Position position;
  static_cast<void>(*data::batches({.size = 2, .seed = 1, .position = &position}, index_dataset(6)).begin());
  const auto with = [&](data::BatchOptions options, std::int64_t count = 6) {
    options.position = &position;
    return index_batches(options, count);
  };
  EXPECT_ERROR(ValueError, "whose number of items was 6, not 7", with({.size = 2, .seed = 1}, 7));
  EXPECT_ERROR(ValueError, "whose size was 2, not 3", with({.size = 3, .seed = 1}));
  EXPECT_ERROR(ValueError, "whose shuffle was 0, not 1", with({.size = 2, .shuffle = true, .seed = 1}));
  EXPECT_ERROR(ValueError, "whose shard.count was 1, not 2", with({.size = 2, .seed = 1, .shard = {0, 2}}));
  EXPECT_ERROR(ValueError, "whose seed was not 2", with({.size = 2, .seed = 2}));
  EXPECT_EQ(with({.size = 2, .seed = 1, .workers = 1}), (IndexBatches{{2, 3}, {4, 5}}));
  EXPECT_EQ(with({.size = 5}, 5), (IndexBatches{{0, 1, 2, 3, 4}}));
}

TEST(Position, RefusesAMalformedStateAndStaysAsItWas) {
  data::Position position;
  const NamedTensors fresh = data::state_dict(position);
  static_cast<void>(*data::batches({.position = &position}, arange(2)).begin());
  const auto load_with = [&](const std::string& name, const AnyTensor& value) {
    const NamedTensors listed = data::state_dict(position);
    std::map<std::string, AnyTensor> state(listed.begin(), listed.end());
    state.at(name) = value;
    data::load_state_dict(position, state);
  };
  EXPECT_ERROR(ValueError, "the state has no \"other.epoch\"", data::load_state_dict(position, fresh, "other."));
  EXPECT_ERROR(ValueError, "\"position.steps\" is -1, not a count", load_with("position.steps", scalar(-1)));
  EXPECT_ERROR(ValueError, "\"position.key\" is f32 [], not i64 []", load_with("position.key", scalar(1.0)));
  EXPECT_ERROR(ValueError, "is i64 [2], not i64 [6]", load_with("position.settings", arange(2)));
  EXPECT_ERROR(ValueError, "two tensors named \"position.epoch\"",
               data::load_state_dict(position, merge_states(fresh, fresh)));
  EXPECT_EQ(position.step(), 0);
  load_with("position.batches", scalar(3));
  EXPECT_ERROR(ValueError, "after 3 batches, but an epoch has 2", index_batches({.position = &position}, 2));
}

TEST_F(Resuming, AGeneratorKeepsAllItsBitsInEachFormat) {
  Generator generator;
  generator.set_state({.seed = ~std::uint64_t{5}, .offset = std::uint64_t{1} << 63});
  for (const std::string name : {"state.safetensors", "state.gguf", "state.npz"}) {
    save(path(name), merge_states(data::state_dict(generator), data::state_dict(Generator(7), "other.")));
    Generator loaded;
    data::load_state_dict(loaded, load(path(name)));
    EXPECT_EQ(loaded.state(), generator.state());
    data::load_state_dict(loaded, data::state_dict(Generator(7)));
    EXPECT_EQ(loaded.state(), Generator(7).state());
  }
}

struct ResumedNet {
  nn::Linear input{3, 8};
  nn::BatchNorm1d norm{8};
  nn::Dropout dropout{0.25};
  nn::Linear head{8, 1};
  KILN_MODULE(input, norm, dropout, head)

  Tensor<2> operator()(const Tensor<2>& x) const { return head(dropout(relu(norm(input(x))))); }
};

/// Trains for 3 epochs of 4 steps, from `checkpoint` if that exists, and writes it after every second step.
void train_with_checkpoints(const std::string& checkpoint, int workers,
                            const std::function<void(std::int64_t step)>& after_step) {
  const bool resumes = std::filesystem::exists(checkpoint);
  seed(resumes ? 2 : 1);  // All that matters must come from the file.
  ResumedNet net;
  AdamW optimizer(nn::parameters(net));
  data::Position position;
  if (resumes) {
    const TensorFile file = load(checkpoint);
    nn::load_state_dict(net, file, {.prefix = "model."});
    optimizer.set_state(file, "optimizer.");
    data::load_state_dict(position, file);
    data::load_state_dict(default_generator(), file);
  }
  const data::FunctionDataset noisy(14, [](std::int64_t index) {
    const Tensor<1> x = randn({3}) + index;
    return std::pair(x, sum(x, 0, keepdim));
  });
  const auto rate = schedule::cosine({.peak = 0.1, .warmup = 2, .steps = 12});
  while (position.epoch() < 3) {
    for (const auto& [x, y] :
         data::batches({.size = 4, .shuffle = true, .workers = workers, .position = &position}, noisy)) {
      optimizer.set_learning_rate(rate(position.step()));
      optimizer.step(backward(mse_loss(net(x), y)));
      if (position.step() % 2 == 1) {
        save(checkpoint, merge_states(nn::state_dict(net, "model."), optimizer.state("optimizer."),
                                      data::state_dict(position), data::state_dict(default_generator())));
      }
      after_step(position.step());
    }
  }
}

TEST_F(Resuming, ARunThatIsKilledEndsWithTheSameBits) {
  const std::string checkpoint = path("killed.safetensors");
  // Before any checkpoint, a step after one, at the end of an epoch, and a step into the next.
  int workers = 0;
  for (const std::int64_t last_step : {0, 2, 6, 7, 8}) {
    ++workers;
    const auto run_until = [&](const std::function<void()>& end) {
      train_with_checkpoints(checkpoint, workers, [&](std::int64_t step) {
        if (step == last_step) end();
      });
      return false;
    };
    if (on_cpu()) {
      const int status = status_of_a_child([&] { return run_until([] { std::ignore = std::raise(SIGKILL); }); });
      ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "status " << status;
    } else {  // A child of `fork` cannot use a GPU.
      EXPECT_ERROR(ValueError, "interrupted", run_until([] { throw ValueError("interrupted"); }));
    }
  }
  IndexList steps;
  train_with_checkpoints(checkpoint, 2, [&](std::int64_t step) { steps.push_back(step); });
  EXPECT_EQ(steps, (IndexList{8, 9, 10, 11}));

  train_with_checkpoints(path("whole.safetensors"), 0, [](std::int64_t) {});
  EXPECT_TRUE(bytes_in(checkpoint) == bytes_in(path("whole.safetensors")));
  const TensorFile file = load(checkpoint);
  expect_values(file.at("model.norm.num_batches_tracked"), {12});
  EXPECT_TRUE(all(is_finite(file.at("model.head.weight"))));
}

}  // namespace
}  // namespace kiln::test
