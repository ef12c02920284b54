// Eigen expressions whose memory cannot be borrowed.
#include <kiln/interop/eigen.h>

using namespace kiln;

void eigen_mistakes(Eigen::MatrixXf& matrix) {
  [[maybe_unused]] const Tensor<2> view = borrow_eigen(matrix.transpose());

#ifdef BORROW_OF_SUM  // error: this Eigen expression has no strided memory to borrow
  (void)borrow_eigen(matrix + matrix);
#endif
#ifdef BORROW_OF_LISTED_ROWS  // error: this Eigen expression has no strided memory to borrow
  (void)borrow_eigen(matrix({0, 2}, Eigen::seqN(0, 2)));
#endif
#ifdef BORROW_OF_TEMPORARY  // error: a temporary matrix would be gone before the tensor
  (void)borrow_eigen(Eigen::MatrixXf(2, 2));
#endif
}
