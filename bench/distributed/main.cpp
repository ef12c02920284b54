// Times a training step on all ranks beside the same on one. docs/distributed.md has the method.
#include <fmt/core.h>
#include <kiln/distributed.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

using namespace kiln;

namespace {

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

/// A model with its optimizer. All start alike.
struct Trainer {
  Transformer model = (seed(1), Transformer());
  NamedTensors parameters = nn::parameters(model);
  AdamW optimizer{[&] {
    std::vector<AnyTensor> v;
    for (auto& p : parameters) v.push_back(p.second);
    return v;
  }()};
};

/// MPI's own barrier spins, and so would take from the rank that is being timed.
void sleep_until_all_arrive() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  MPI_Barrier(MPI_COMM_WORLD);
}

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
}

/// Prints a line for a global batch of `batch` sequences.
void measure(const Communicator& world, int batch, int rounds) {
  const int share = batch / world.size();
  Trainer alone;
  Trainer alone_on_share;
  Trainer afterwards;
  Trainer overlapped;
  std::array<std::vector<double>, 5> times;
  for (int round = -2; round < rounds; ++round) {
    const Tensor<2, Int> text = randint(0, vocabulary, {batch, length + 1}).eval();
    const Tensor<2, Int> own = text.narrow(0, std::int64_t{share} * world.rank(), share);
    std::array<Tensor<0>, 3> losses;
    double update = 0;
    const std::array<std::function<void()>, 4> steps = {
        [&] {
          if (world.rank() != 0) return;
          const Gradients gradients = backward(losses[0] = alone.model.loss(text));
          update = milliseconds_of([&] { alone.optimizer.step(gradients); });
        },
        [&] {
          if (world.rank() == 0) alone_on_share.optimizer.step(backward(alone_on_share.model.loss(own)));
        },
        [&] {
          Gradients gradients = backward(losses[1] = afterwards.model.loss(own));
          average_gradients(world, gradients, afterwards.parameters);
          afterwards.optimizer.step(gradients);
          MPI_Barrier(MPI_COMM_WORLD);
        },
        [&] {
          overlapped.optimizer.step(backward(world, losses[2] = overlapped.model.loss(own), overlapped.parameters));
          MPI_Barrier(MPI_COMM_WORLD);
        },
    };
    for (std::size_t i = 0; i < steps.size(); ++i) {
      sleep_until_all_arrive();
      const double time = milliseconds_of(steps[i]);
      if (round >= 0) times[i].push_back(time);
    }
    if (round >= 0) times.back().push_back(update);
    // The ranks must learn what one rank does, and the same by both ways.
    assert_tensor(losses[2].detach()).equals(losses[1].detach());
    const auto loss = all_reduce(world, losses[2].detach(), Reduction::mean).item<double>();
    if (world.rank() == 0 && !(std::abs(loss / losses[0].item<double>() - 1) < 1e-4))
      throw ValueError(fmt::format("the loss is {} on one rank, but {} on all", losses[0].item<double>(), loss));
  }
  if (world.rank() != 0) return;
  const auto together = [&](std::size_t way) {
    const double time = median_of(times[way]);
    return fmt::format("{:.1f} | {:.2f} | {:.2f}", time, median_of(times[0]) / time,
                       world.size() * median_of(times[1]) / time);
  };
  fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} | {} | {} |\n", batch, median_of(times[0]), median_of(times[1]),
             median_of(times[4]), together(3), together(2));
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
        "| Batch | One rank, ms | On one share, ms | Its optimizer, ms | Overlapped, ms | Strong | Weak "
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
