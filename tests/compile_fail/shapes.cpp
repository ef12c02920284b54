// Wrong ranks and kinds in joining, statistics and vision, and spellings that could be misread.
#include <kiln/kiln.h>

using namespace kiln;

void shapes(const Tensor<1>& row, const Tensor<2>& matrix, const Tensor<4>& images, const Tensor<1, Int>& whole) {
  (void)cat({row, row});
  (void)pad(matrix, {{.axis = 1, .before = 1, .after = 2}});
  (void)var(matrix, {0});
  (void)var(matrix, {.correction = 1});
  (void)repeat(row, whole);
  (void)interpolate(images, {.size = {2, 3}});

#ifdef CAT_OF_MIXED_RANKS  // error: cat needs tensors of one rank and kind
  cat({row, matrix});
#endif
#ifdef STACK_OF_MIXED_KINDS  // error: stack needs tensors of one rank and kind
  stack({row, whole});
#endif
#ifdef PAD_WITHOUT_AXES  // error: no matching function || invalid initialization || could not convert
  (void)pad(matrix, {{1, 1}, {2, 2}});
#endif
#ifdef REPEAT_BY_FLOATS  // error: repeat needs its counts as an Int tensor
  (void)repeat(row, row, 0);
#endif
#ifdef TRIANGLE_OF_VECTOR  // error: tril needs a tensor with at least two axes
  (void)tril(row);
#endif
#ifdef VARIANCE_OF_INTEGERS  // error: this operation needs a Float tensor
  (void)var(whole);
#endif
#ifdef INTERPOLATE_A_MATRIX  // error: interpolate needs [batch, channels]
  (void)interpolate(matrix, {.size = 2});
#endif
#ifdef THREE_SIZES_FOR_IMAGES  // error: give one value for all spatial axes, or one for each
  (void)interpolate(images, {.size = {2, 3, 4}});
#endif
}
