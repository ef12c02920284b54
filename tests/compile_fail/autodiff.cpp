// Mistakes with checkpoints, custom operations and products.
#include <kiln/kiln.h>

using namespace kiln;

void differentiation(const Tensor<2>& x, const Tensor<1>& row) {
  const auto add = [](auto a, auto b) { return a + b; };
  const Tensor<2> y = checkpoint(add, x, row);
  backward(y, x);

#ifdef NUMBER_AS_INPUT  // error: the inputs must be tensors
  (void)checkpoint(add, x, 2);
#endif
#ifdef MISSING_INPUT  // error: the function must take one tensor for each input
  (void)checkpoint(add, x);
#endif
#ifdef SEVERAL_RESULTS  // error: the function must return one tensor
  (void)checkpoint([](auto a) { return std::tuple(a, a); }, x);
#endif
#ifdef RULE_WITHOUT_INPUTS  // error: the rule must take (gradient, inputs...)
  (void)CustomOperation("add", add, [](auto gradient) { return gradient; })(x, x);
#endif
#ifdef TOO_FEW_GRADIENTS  // error: the rule must return one gradient for each input
  (void)CustomOperation("add", add, [](auto gradient, auto, auto) { return gradient; })(x, x);
#endif
#ifdef GRADIENT_OF_OTHER_RANK  // error: backward needs a gradient with the shape of the result
  backward(y, row);
#endif
#ifdef JACOBIAN_OF_COMPLEX  // error: a Jacobian or Hessian needs Float inputs and a Float result
  (void)jacobian([](auto a) { return abs(a); }, row.to<Complex>());
#endif
#ifdef JACOBIAN_OF_TOO_MANY_AXES  // error: this Jacobian or Hessian would have more than 8 axes
  (void)jacobian([](auto a) { return a; }, ones({1, 1, 1, 1, 1}));
#endif
#ifdef DOT_OF_MATRICES  // error: dot needs two vectors
  (void)dot(x, x);
#endif
}
