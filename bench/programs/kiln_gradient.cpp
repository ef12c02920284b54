// The program whose compilation is timed.
#include <kiln/kiln.h>

#include <iostream>

int main() {
  auto x = kiln::randn({32, 8});
  auto w = kiln::randn({8, 4}).require_grad();
  auto loss = mean(square(relu(matmul(x, w)) - 1));
  std::cout << backward(loss)[w] << '\n';
}
