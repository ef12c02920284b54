// Convolution, pooling and folding with the wrong rank, kind or number of settings.
#include <kiln/kiln.h>

using namespace kiln;

void convolution_and_pooling(const Tensor<4>& images, const Tensor<4>& weight) {
  (void)max_pool2d(conv2d(images, weight, {.stride = {2, 1}, .padding = 1}), 2);
  (void)max_pool3d(fold(unfold(images, 2), 4, 2), 2);

#ifdef CONVOLUTION_OF_MATRIX  // error: a convolution over N axes needs an input
  (void)conv2d(images.slice(0, 0), weight);
#endif
#ifdef WEIGHT_OF_OTHER_RANK  // error: a convolution over N axes needs a weight
  (void)conv3d(images, weight);
#endif
#ifdef CONVOLUTION_OF_INT  // error: a convolution needs Float tensors
  (void)conv2d(images.to<Int>(), weight);
#endif
#ifdef THREE_STRIDES  // error: give one value for all spatial axes, or one for each
  (void)conv2d(images, weight, {.stride = {1, 2, 3}});
#endif
#ifdef UNNAMED_STRIDE  // error: invalid initialization || could not convert || no matching function
  (void)max_pool2d(images, 2, {1, 1});
#endif
#ifdef POOLING_OF_OTHER_RANK  // error: pooling over N axes needs an input
  (void)avg_pool1d(images, 2);
#endif
#ifdef UNFOLD_OF_MATRIX  // error: unfold needs an input
  (void)unfold(images.slice(0, 0), 2);
#endif
#ifdef FOLD_OF_IMAGES  // error: fold needs columns
  (void)fold(images, 4, 2);
#endif
#ifdef OVERLAP_ADD_OF_VECTOR  // error: overlap_add needs an axis that counts the windows
  (void)overlap_add(images.slice(0, 0, 0), 0, 1);
#endif
}
