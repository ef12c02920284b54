#include "linalg/matrices.h"

#include <cstring>

#include "kiln/dtype_info.h"
#include "kiln/joining.h"
#include "ops/checks.h"

namespace kiln::detail::matrices {

Shape batch_of(const Shape& shape) {
  Shape batch;
  for (int axis = 0; axis < shape.rank() - 2; ++axis) batch.push_back(shape[axis]);
  return batch;
}

Shape with_sizes(Shape batch, std::initializer_list<std::int64_t> sizes) {
  for (const std::int64_t size : sizes) batch.push_back(size);
  return batch;
}

double epsilon_of(DType dtype) { return finfo(dtype).eps; }

AnyTensor allocated_for(const AnyTensor& a, std::initializer_list<std::int64_t> sizes, DType dtype) {
  const Shape shape = with_sizes(batch_of(a.shape()), sizes);
  checked_count("linalg", shape);
  return fusion::allocated(shape, dtype, Device::cpu());
}

AnyTensor identity_like(const AnyTensor& a) {
  return in_dtype(detail::eye(a.dim(-2), a.dim(-1), Float, {real_dtype(a.dtype()), Device::cpu()}), a.dtype())
      .expand(a.shape());
}

AnyTensor diagonal_mask(const AnyTensor& a) {
  return detail::eye(a.dim(-2), a.dim(-1), Bool, {.device = Device::cpu()});
}

AnyTensor conjugate(const AnyTensor& x) { return x.kind() == Complex ? detail::conj(x) : x; }

AnyTensor sums_of_pairs(const AnyTensor& values) { return as_row(values) + as_column(values); }

AnyTensor plus_diagonal(const AnyTensor& x, const AnyTensor& values) {
  return x + where(diagonal_mask(x), as_row(values), 0);
}

AnyTensor lower_half(const AnyTensor& x) { return where(diagonal_mask(x), x / 2, tril(x, -1)); }

AnyTensor with_zero_columns(const AnyTensor& x, std::int64_t columns) {
  if (x.dim(-1) == columns) return x;
  Shape rest = x.shape();
  rest.back() = columns - x.dim(-1);
  return detail::cat({x, fusion::converted(0, rest, x.dtype(), x.device())}, -1);
}

AnyTensor largest_of(const AnyTensor& vectors) { return vectors.dim(-1) == 0 ? sum(vectors, -1) : max(vectors, -1); }

AnyTensor one_norm(const AnyTensor& a) { return largest_of(sum(abs(a), -2)); }

AnyTensor leading_columns_gradient(const AnyTensor& q, const AnyTensor& gradient, std::int64_t k) {
  const std::int64_t others = q.dim(-1) - k;
  if (others == 0) return gradient;
  const AnyTensor turn = matmul(adjoint(gradient.narrow(-1, k, others)), q.narrow(-1, 0, k));
  return gradient.narrow(-1, 0, k) - matmul(q.narrow(-1, k, others), turn);
}

KernelBatch::KernelBatch(const AnyTensor& a)
    : tensor(in_row_major(a)),
      matrices{a.dtype(), count_of(batch_of(a.shape())), a.dim(-2), a.dim(-1), first_element(tensor)},
      statuses(static_cast<std::size_t>(matrices.count)) {}

void KernelBatch::fill_with_nan(const AnyTensor& result, linalg_kernels::Status status) const {
  if (result.size() == 0) return;
  const auto bytes = static_cast<std::size_t>(result.byte_size() / matrices.count);
  std::byte* first = first_element(result);
  for (std::size_t i = 0; i < statuses.size(); ++i) {
    // A float whose bits are all set is a NaN.
    if (statuses[i] == status) std::memset(first + i * bytes, 0xFF, bytes);
  }
}

}  // namespace kiln::detail::matrices
