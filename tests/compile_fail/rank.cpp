// Mistakes of rank.
#include <kiln/kiln.h>

using namespace kiln;

void ranks(const Tensor<0>& single, const Tensor<1>& row, const Tensor<2>& matrix, const Tensor<1, Int>& indices,
           const Tensor<dynamic>& unknown) {
  const Tensor<1> product = matmul(matrix.transpose(), row) + single;
  (void)cross_entropy(unknown, indices);

#ifdef NINE_AXES  // error: a tensor has 0 to 8 axes
  Tensor<9> x;
#endif
#ifdef UNSQUEEZE_PAST_EIGHT  // error: a tensor has at most 8 axes
  (void)Tensor<8>().unsqueeze(0);
#endif
#ifdef WRONG_RESULT_RANK  // error: conversion from
  Tensor<2> x = sum(matrix, 0);
#endif
#ifdef DYNAMIC_TO_STATIC  // error: conversion from
  Tensor<2> x = unknown;
#endif
#ifdef AS_OTHER_RANK  // error: as() cannot change the rank
  (void)matrix.as<3>();
#endif
#ifdef DIMS_OF_DYNAMIC  // error: dims() needs a static rank
  (void)unknown.dims();
#endif
#ifdef EXPAND_TO_FEWER  // error: expand needs at least one size for each axis
  (void)matrix.expand({4});
#endif
#ifdef FLATTEN_PAST_THE_END  // error: needs two axes of the tensor, in order
  (void)(matrix.flatten<1, 2>());
#endif
#ifdef SQUEEZE_OF_SCALAR  // error: too few axes
  (void)single.squeeze(0);
#endif
#ifdef TRANSPOSE_OF_VECTOR  // error: transpose needs a tensor with at least two axes
  (void)row.transpose();
#endif
#ifdef SHORT_PERMUTATION  // error: permute needs each axis exactly once
  (void)matrix.permute({0});
#endif
#ifdef LONG_SLICE  // error: slice has more arguments than axes
  (void)row.slice(Range{}, Range{});
#endif
#ifdef TOO_FEW_INDICES  // error: needs one index for each axis
  (void)matrix(0);
#endif
#ifdef SUM_OVER_AXIS_OF_SCALAR  // error: too few axes
  (void)sum(single, 0);
#endif
#ifdef SUM_OVER_TOO_MANY_AXES  // error: too few axes
  (void)sum(row, {0, 1});
#endif
#ifdef BOOL_FOR_KEEPDIM  // error: can only be keepdim
  (void)sum(matrix, 0, true);
#endif
#ifdef MAX_OF_TWO_TENSORS  // error: use maximum or minimum
  (void)max(row, row);
#endif
#ifdef ARGMAX_OVER_A_LIST  // error: argmax takes one axis
  (void)argmax(matrix, Axes{0, 1});
#endif
#ifdef MATMUL_OF_SCALAR  // error: matmul needs tensors with at least one axis
  (void)matmul(single, matrix);
#endif
#ifdef LINEAR_WITH_VECTOR_WEIGHT  // error: linear needs a weight of shape [out, in]
  (void)linear(matrix, row);
#endif
#ifdef LINEAR_WITH_MATRIX_BIAS  // error: linear needs a bias of shape [out]
  (void)linear(matrix, matrix, matrix);
#endif
#ifdef SOFTMAX_OF_SCALAR  // error: softmax needs a tensor with at least one axis
  (void)softmax(single, 0);
#endif
#ifdef CROSS_ENTROPY_OF_VECTOR  // error: cross_entropy needs logits [batch, classes, ...]
  (void)cross_entropy(row, indices);
#endif
#ifdef GATHER_WITH_OTHER_RANK  // error: gather needs indices of the tensor's rank
  (void)gather(matrix, 0, indices);
#endif
#ifdef CREATE_WITHOUT_SIZES  // error: create needs at least one size
  (void)create<float>();
#endif
#ifdef TO_TENSOR_OF_NUMBER  // error: to_tensor takes a C array
  (void)to_tensor(1.5);
#endif
}
