// Tensors that are used, made and destroyed after their thread's and the library's own state would have been.
#include <cstdio>
#include <thread>

#include "kiln/kiln.h"

namespace {

using namespace kiln;

/// It is made before it holds anything, and so is destroyed after whatever its tensors have made the library start.
struct Straggler {
  Straggler() = default;
  Straggler(const Straggler&) = delete;
  Straggler& operator=(const Straggler&) = delete;

  void fill() {
    leaf = ones({300, 300}).require_grad();
    pending = matmul(leaf, leaf) + 1;
  }

  ~Straggler() {
    const Tensor<2> gradient = backward(sum(rearrange<"a b -> b a">(pending)))[leaf];
    const bool is_right =
        pending.detach()(7, 7) == 301 && all(gradient == 600).item<bool>() && !to_string(leaf).empty();
    std::puts(is_right ? "right" : "wrong");
  }

  Tensor<2> leaf;
  Tensor<2> pending;
};

Straggler of_the_program;
thread_local Straggler of_a_thread;

}  // namespace

int main() {
  static Straggler of_a_function;
  of_a_thread.fill();
  of_a_function.fill();
  of_the_program.fill();
  std::thread([] { of_a_thread.fill(); }).join();
}
