// Norms and attention on tensors of the wrong rank or kind.
#include <kiln/attention.h>
#include <kiln/normalization.h>
#include <kiln/rope.h>

using namespace kiln;

void norms_and_attention(const Tensor<1>& row, const Tensor<2>& matrix, const Tensor<2, Int>& whole) {
  (void)layer_norm(matrix, row, row);
  (void)rope(attention(matrix, matrix, matrix), whole.slice(0));

#ifdef NORM_OF_INTEGERS  // error: needs a Float tensor
  (void)layer_norm(whole);
#endif
#ifdef WEIGHT_WITH_TOO_MANY_AXES  // error: have the shape of the last axes of its input
  (void)rms_norm(row, matrix);
#endif
#ifdef GROUP_NORM_WITHOUT_CHANNELS  // error: this norm needs a tensor of shape
  (void)group_norm(row, 2);
#endif
#ifdef STATISTICS_WITH_TWO_AXES  // error: the parameters and statistics of this norm have the shape
  (void)batch_norm(matrix, matrix, row);
#endif
#ifdef ATTENTION_OF_A_VECTOR  // error: attention needs queries, keys and values of shape
  (void)attention(row, matrix, matrix);
#endif
#ifdef ROPE_OF_A_VECTOR  // error: rope needs a tensor of shape
  (void)rope(row);
#endif
}
