// Mistakes with element-wise functions, activations and losses.
#include <kiln/activations.h>
#include <kiln/comparison.h>
#include <kiln/losses.h>
#include <kiln/trigonometry.h>

using namespace kiln;

void maths(const Tensor<1>& real, const Tensor<2>& matrix, const Tensor<1, Int>& whole) {
  (void)cross_entropy(clamp(matrix, {}, real), pow(whole, 2) >> 1, unreduced);
  (void)ctc_loss(matrix, whole, whole, whole, unreduced);

#ifdef SINE_OF_INT  // error: this operation needs a Float tensor
  (void)sin(whole);
#endif
#ifdef ROOT_OF_INT  // error: a floating scalar does not go with an Int tensor
  (void)pow(whole, 0.5);
#endif
#ifdef SHIFT_OF_FLOAT  // error: << and >> need Int tensors
  (void)(real << 1);
#endif
#ifdef CLAMP_WITHOUT_BOUNDS  // error: clamp needs at least one bound
  (void)clamp(real, {}, {});
#endif
#ifdef PRELU_WITH_MATRIX  // error: prelu needs a Float weight of shape [], [1] or [channels]
  (void)prelu(matrix, matrix);
#endif
#ifdef CTC_OF_VECTOR  // error: ctc_loss needs log_probs
  (void)ctc_loss(real, whole, whole, whole);
#endif
#ifdef CTC_WITH_FLOAT_TARGETS  // error: ctc_loss needs its targets as Int class indices
  (void)ctc_loss(matrix, real, whole, whole);
#endif
#ifdef CTC_WITH_ONE_LABEL  // error: ctc_loss needs targets
  (void)ctc_loss(matrix, whole.slice(0), whole, whole);
#endif
#ifdef CTC_WITH_FLOAT_LENGTHS  // error: ctc_loss needs its lengths as Int tensors
  (void)ctc_loss(matrix, whole, real, whole);
#endif
#ifdef CTC_WITH_MATRIX_OF_LENGTHS  // error: ctc_loss needs lengths of shape
  (void)ctc_loss(matrix, whole, whole, whole.unsqueeze(0));
#endif
#ifdef LOSS_WITH_INT_TARGETS  // error: this loss needs Float inputs and targets
  (void)binary_cross_entropy(real, whole);
#endif
#ifdef LOSS_WITH_LARGER_TARGETS  // error: the targets of a loss have more axes than its input
  (void)mse_loss(real, matrix);
#endif
}
