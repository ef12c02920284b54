// What session.gdb looks at.
#include <kiln/kiln.h>

#include <csignal>
#include <cstdint>

int main() try {
  using namespace kiln;
  const Tensor<2> matrix = {{1, 0.1, -3}, {4, 5, 1e20}};
  const Tensor<2> view = matrix.transpose().flip(0).slice(Range{1});
  const Tensor<0> leaf = scalar(0.1, {.dtype = DType::f64}).require_grad();
  // Not a vector, which gdb can print only with the system's own libstdc++.
  const AnyTensor others[] = {matrix.slice(0).to(DType::f16),
                              matrix.slice(0).to(DType::bf16),
                              matrix.slice(0) > 0,
                              full({1}, UINT64_MAX, {.dtype = DType::u64}),
                              -arange(2, {.dtype = DType::i8}),
                              make_complex(matrix, -matrix.flip(1)).slice(0),
                              make_complex(leaf.detach(), 2),
                              zeros({2, 0}),
                              {}};
  for (const AnyTensor& x : others) {
    if (x.has_value()) x.eval();
  }
  const Tensor<1, Int> large = arange(5000).eval();
  const Tensor<1, Int> pending = large * 2;
  const Tensor<1> quantized = quantize(Tensor<1>{-1, 0.5}, Scheme::int8_symmetric(), 0.5);
  const Shape shape = matrix.shape();
  return std::raise(SIGTRAP) + shape.rank();
} catch (const kiln::Error&) {
  return 1;
}
