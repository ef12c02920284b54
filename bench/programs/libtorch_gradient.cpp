// The program whose compilation is timed.
#include <torch/torch.h>

#include <iostream>

int main() {
  auto x = torch::randn({32, 8});
  auto w = torch::randn({8, 4}).requires_grad_();
  auto loss = mean(square(relu(matmul(x, w)) - 1));
  loss.backward();
  std::cout << w.grad() << '\n';
}
