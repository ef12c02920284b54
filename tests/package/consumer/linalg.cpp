// Reaches Kiln's own kernels and LAPACK, so that it links only if the package brings both.
#include <kiln/kiln.h>
#include <kiln/linalg.h>

#include <iostream>

int main() try {
  using namespace kiln;
  for (const int n : {3, 40}) assert_tensor(linalg::solve(2 * eye(n), ones({n}))).equals(ones({n}) / 2);
  return 0;
} catch (const kiln::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
