// Reaches the kernels, autodiff, files and printing, so that it links only if the package brings all their
// dependencies.
#include <kiln/kiln.h>

#include <iostream>
#include <string>

int main(int /*count*/, char** arguments) try {
  using namespace kiln;
  const Tensor<2> x = {{1.0, -2.0}, {3.0, 4.0}};
  const Tensor<2> w = ones({2, 1}).require_grad();
  const Tensor<2> gradient = backward(sum(relu(matmul(x, w))))[w];
  assert_tensor(gradient).equals(Tensor<2>{{3.0}, {4.0}});
  const std::string path = std::string(arguments[0]) + ".npz";
  save(path, {{"gradient", gradient}}, {.compress = true});
  assert_tensor(load(path).get<2>("gradient")).equals(gradient);
  std::cout << gradient << '\n';
  return 0;
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
