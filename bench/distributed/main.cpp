// Times a training step on all ranks beside the same on one. docs/distributed.md has the method.
#include <fmt/core.h>
#include <kiln/distributed.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <string>
#include <thread>
#include <vector>

using namespace kiln;

namespace {

constexpr int warm_up_rounds = 2;

// The sizes of the transformer in bench/rows/training.cpp.
constexpr int vocabulary = 2048;
constexpr int width = 256;
constexpr int length = 128;

struct Block {
  nn::LayerNorm attention_norm{width};
  nn::Linear attention_input{width, 3 * width};
  nn::Linear attention_output{width, width};
  nn::LayerNorm mlp_norm{width};
  nn::Linear up{width, 4 * width};
  nn::Linear down{4 * width, width};
  KILN_MODULE(attention_norm, attention_input, attention_output, mlp_norm, up, down)

  Tensor<3> operator()(const Tensor<3>& x) const {
    const Tensor<5> parts = rearrange<"batch token (part head size) -> part batch head token size">(
        attention_input(attention_norm(x)), {{"part", 3}, {"head", 4}});
    const Tensor<4> heads = attention(parts.slice(0), parts.slice(1), parts.slice(2), {.causal = true});
    const Tensor<3> y = x + attention_output(rearrange<"batch head token size -> batch token (head size)">(heads));
    return y + down(gelu(up(mlp_norm(y))));
  }
};

struct Transformer {
  nn::Embedding embedding{vocabulary, width};
  Tensor<2> positions = randn({length, width}).require_grad();
  std::array<Block, 4> blocks;
  nn::LayerNorm norm{width};
  nn::Linear head{width, vocabulary, {.bias = false}};
  KILN_MODULE(embedding, positions, blocks, norm, head)

  /// Each row of `text` has `length + 1` tokens.
  Tensor<0> loss(const Tensor<2, Int>& text) const {
    Tensor<3> x = embedding(text.narrow(1, 0, length)) + positions;
    for (const Block& block : blocks) x = block(x);
    return cross_entropy(head(norm(x)).flatten<0, 1>(), text.narrow(1, 1, length).flatten());
  }
};

Transformer seeded_transformer() {
  seed(1);
  return {};
}

/// MPI's own barrier spins, and so would take from the rank that is being timed.
void sleep_until_all_arrive() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  MPI_Barrier(MPI_COMM_WORLD);
}

/// The times of one way to take a step.
class Timings {
 public:
  void add(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    milliseconds_.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }

  double median() const {
    std::vector<double> times(milliseconds_.begin() + warm_up_rounds, milliseconds_.end());
    std::ranges::sort(times);
    return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  }

 private:
  std::vector<double> milliseconds_;
};

struct Trainer {
  Transformer model = seeded_transformer();
  NamedTensors parameters = nn::parameters(model);
  AdamW optimizer{parameters};
  Timings steps;
  Timings updates;
  double last_loss = 0;

  void step(const Tensor<2, Int>& text, const std::function<Gradients(const Tensor<0>& loss)>& differentiate) {
    steps.add([&] {
      const Tensor<0> loss = model.loss(text);
      const Gradients gradients = differentiate(loss);
      updates.add([&] { optimizer.step(gradients); });
      last_loss = loss.item<double>();
    });
  }
};

/// Prints a line for a global batch of `batch` sequences.
void measure(const Communicator& world, int batch, int rounds) {
  const std::int64_t share = batch / world.size();
  Trainer alone;
  Trainer alone_on_share;
  Trainer afterwards;
  Trainer overlapped;
  for (int round = 0; round < warm_up_rounds + rounds; ++round) {
    const Tensor<2, Int> text = randint(0, vocabulary, {batch, length + 1}).eval();
    const Tensor<2, Int> own = text.narrow(0, share * world.rank(), share);
    if (world.rank() == 0) {
      const auto plain = [](const Tensor<0>& loss) { return backward(loss); };
      alone.step(text, plain);
      alone_on_share.step(own, plain);
    }
    sleep_until_all_arrive();
    afterwards.step(own, [&](const Tensor<0>& loss) {
      Gradients gradients = backward(loss);
      average_gradients(world, gradients, afterwards.parameters);
      return gradients;
    });
    MPI_Barrier(MPI_COMM_WORLD);
    overlapped.step(own, [&](const Tensor<0>& loss) { return backward(world, loss, overlapped.parameters); });

    // The ranks must learn what one rank does, and exactly the same by both ways.
    const auto loss = all_reduce(world, scalar(overlapped.last_loss), Reduction::mean).item<double>();
    if (overlapped.last_loss != afterwards.last_loss) throw ValueError("the two ways to average give other losses");
    if (world.rank() == 0 && !(std::abs(loss / alone.last_loss - 1) < 1e-4))
      throw ValueError(fmt::format("the loss is {} on one rank, but {} on all", alone.last_loss, loss));
  }
  if (world.rank() != 0) return;
  const auto columns = [&](const Trainer& together) {
    const double time = together.steps.median();
    return fmt::format("{:.1f} | {:.2f} | {:.2f}", time, alone.steps.median() / time,
                       world.size() * alone_on_share.steps.median() / time);
  };
  fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} | {} | {} |\n", batch, alone.steps.median(),
             alone_on_share.steps.median(), overlapped.updates.median(), columns(overlapped), columns(afterwards));
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  const Communicator world = Communicator::world();
  set_thread_count(1);
  if (argc < 3) throw ValueError("usage: kiln_ranks_bench ROUNDS BATCH...");
  const int rounds = std::stoi(argv[1]);
  if (rounds < 1) throw ValueError("there must be a round at least");
  if (world.rank() == 0) {
    fmt::print(
        "| Batch | One rank, ms | On one share, ms | Optimizer, ms | Overlapped, ms | Strong | Weak "
        "| Afterwards, ms | Strong | Weak |\n|---|---|---|---|---|---|---|---|---|---|\n");
  }
  for (int i = 2; i < argc; ++i) {
    const int batch = std::stoi(argv[i]);
    if (batch < 1 || batch % world.size() != 0)
      throw ValueError(fmt::format("{} ranks cannot share a batch of {} evenly", world.size(), batch));
    measure(world, batch, rounds);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
