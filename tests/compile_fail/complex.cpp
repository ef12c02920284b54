// Complex tensors and numbers where real ones are needed.
#include <kiln/kiln.h>

using namespace kiln;

void complex_mistakes(const Tensor<1, Complex>& z, const Tensor<1>& x, const Tensor<1, Int>& indices) {
  constexpr std::complex<double> i(0, 1);
  const Tensor<1, Complex> mixed = x * i + scatter(z, 0, indices, x);
  [[maybe_unused]] const Tensor<0> length = norm(mixed);

#ifdef ORDER_OF_COMPLEX  // error: this operation needs real numbers
  (void)(z < x);
#endif
#ifdef SORT_OF_COMPLEX  // error: this operation needs real numbers
  (void)sort(z);
#endif
#ifdef COMPLEX_BOUND  // error: this operation needs real numbers
  (void)clamp(x, i);
#endif
#ifdef COMPLEX_INTO_FLOAT  // error: a Float tensor cannot hold complex values
  (void)scatter(x, 0, indices, z);
#endif
#ifdef COMPLEX_UPDATE_OF_FLOAT  // error: a Float tensor cannot hold complex values
  x *= i;
#endif
#ifdef COMPLEX_NUMBER_WITH_INT  // error: a complex number needs a Complex tensor
  (void)(indices == i);
#endif
#ifdef DROPPED_IMAGINARY_PARTS  // error: converting would drop the imaginary parts
  (void)z.to<Float>();
#endif
#ifdef SETTER_OF_ELEMENT  // error: no matching function for call to || too many arguments to function call
  z(0).real(1);
#endif
#ifdef COMPLEX_LOSS  // error: backward needs a Float loss
  backward(sum(z));
#endif
}
