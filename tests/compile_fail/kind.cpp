// Mistakes of kind.
#include <kiln/kiln.h>

using namespace kiln;

void kinds(const Tensor<1>& real, const Tensor<1, Int>& whole, const Tensor<1, Bool>& mask) {
  (void)where(mask & (whole > 0.5), real * 2, whole.to<Float>());

#ifdef FLOAT_PLUS_INT  // error: the operands are of different kinds
  (void)(real + whole);
#endif
#ifdef FLOAT_BELOW_INT  // error: the operands are of different kinds
  (void)(real < whole);
#endif
#ifdef WHERE_OF_MIXED_KINDS  // error: the operands are of different kinds
  (void)where(mask, real, whole);
#endif
#ifdef INT_TIMES_FLOATING_SCALAR  // error: a floating scalar does not go with an Int tensor
  (void)(whole * 0.5);
#endif
#ifdef FLOATING_SCALAR_MINUS_INT  // error: a floating scalar does not go with an Int tensor
  (void)(0.5F - whole);
#endif
#ifdef FLOATING_LITERAL_FOR_INT  // error: a floating scalar does not go with an Int tensor
  Tensor<1, Int> x = {1, 2.5};
#endif
#ifdef BOOL_AND_NUMBER  // error: only true and false go with a Bool tensor
  (void)(mask & 1);
#endif
#ifdef BOOL_PLUS_BOOL  // error: arithmetic needs a Float or Int tensor
  (void)(mask + mask);
#endif
#ifdef BITS_OF_FLOAT  // error: need Int or Bool tensors
  (void)(real | real);
#endif
#ifdef NOT_OF_INT  // error: this operation needs a Bool tensor
  (void)(!whole);
#endif
#ifdef FLOAT_CONDITION  // error: this operation needs a Bool tensor
  (void)where(real, 1, 0);
#endif
#ifdef EXP_OF_INT  // error: this operation needs a Float tensor
  (void)exp(whole);
#endif
#ifdef MEAN_OF_INT  // error: this operation needs a Float tensor
  (void)mean(whole);
#endif
#ifdef QUANTIZE_OF_INT  // error: this operation needs a Float tensor
  (void)quantize(whole, Scheme::int8_affine());
#endif
#ifdef CODES_OF_INT  // error: codes needs a quantized tensor
  (void)codes(whole);
#endif
#ifdef AS_OTHER_KIND  // error: as() cannot change the kind
  (void)(real.as<1, Int>());
#endif
#ifdef WRONG_RESULT_KIND  // error: conversion from
  Tensor<1> x = real > 0;
#endif
#ifdef UNTYPED_RESULT_AS_TYPED  // error: conversion from
  Tensor<1> x = real + AnyTensor(real);
#endif
#ifdef TYPED_OPERAND_BESIDE_UNTYPED  // error: indices must be an Int tensor
  (void)take(AnyTensor(real), 0, real);
#endif
#ifdef FLOATING_INDEX  // error: an index is an integer
  (void)real(0.5);
#endif
#ifdef FLOAT_INDICES  // error: indices must be an Int tensor
  (void)take(real, 0, real);
#endif
#ifdef BOOL_TARGETS  // error: cross_entropy needs its targets as Int class indices or Float probabilities
  (void)cross_entropy(real.unsqueeze(0), mask);
#endif
#ifdef REQUIRE_GRAD_OF_INT  // error: only Float and Complex tensors have gradients
  (void)whole.require_grad();
#endif
#ifdef BACKWARD_OF_INT  // error: backward needs a Float loss
  (void)backward(sum(whole));
#endif
#ifdef UNKNOWN_ELEMENT_TYPE  // error: the element type must be bool, an integer
  (void)(create<long double>(2));
#endif
}
