// Mistakes in the patterns of rearrange, reduce, repeat and einsum.
#include <kiln/kiln.h>

using namespace kiln;

void rearrangements(const Tensor<3>& x, const Tensor<2>& m, const Tensor<dynamic>& unknown) {
  const Tensor<2> flat = rearrange<"b ... -> b (...)">(unknown);
  const Tensor<1> sums = reduce<"b _ (w 2) -> b">(x, Reduction::sum);
  const Tensor<4> copies = repeat<"... -> 2 ...">(x);
  const Tensor<3> product = einsum<"... j, j k -> ... k">(x, m);

#ifdef NO_ARROW  // error: the pattern needs ->
  (void)rearrange<"b h w">(x);
#endif
#ifdef COMMA_BETWEEN_AXES  // error: a comma only separates the operands of einsum
  (void)rearrange<"b, h, w -> w h b">(x);
#endif
#ifdef UNCLOSED_BEFORE_ARROW  // error: a ( in the pattern is never closed
  (void)rearrange<"b h (w -> b h w">(x);
#endif
#ifdef DROPPED_NAME  // error: is only before the ->; only reduce drops axes
  (void)rearrange<"b h w -> b h">(x);
#endif
#ifdef NEW_NAME  // error: is only after the ->; only repeat adds axes
  (void)reduce<"b h w -> b c">(x, Reduction::sum);
#endif
#ifdef REPEATED_NAME  // error: a name occurs twice on one side
  (void)repeat<"b h w -> b h w w">(x);
#endif
#ifdef BLANK_IN_REARRANGE  // error: give the axis a name
  (void)rearrange<"b _ w -> w _ b">(x);
#endif
#ifdef INTEGER_IN_REARRANGE  // error: an integer other than 1
  (void)rearrange<"b h (w 2) -> b h w 2">(x);
#endif
#ifdef TOO_MANY_TERMS  // error: the pattern has more terms before the -> than the tensor has axes
  (void)rearrange<"b c h w -> b h w c">(x);
#endif
#ifdef TOO_FEW_TERMS  // error: the pattern has fewer terms before the -> than the tensor has axes
  (void)rearrange<"h w -> w h">(x);
#endif
#ifdef RESULT_OF_NINE_AXES  // error: the pattern gives a result of more than 8 axes
  (void)repeat<"... -> ... 2 2 2 2 2 2">(x);
#endif
#ifdef NUMPY_SPELLING  // error: names are words separated by spaces
  (void)einsum<"ij,jk->ik">(m, m);
#endif
#ifdef OPERAND_OF_OTHER_RANK  // error: an operand does not have one axis for each of its names
  (void)einsum<"i j, j k -> i k">(m, x);
#endif
#ifdef MISSING_OPERAND  // error: einsum needs one operand for each comma-separated list
  (void)einsum<"i j, j k -> i k">(m);
#endif
#ifdef PRODUCT_IN_EINSUM  // error: an einsum pattern holds only names
  (void)einsum<"i (j k) -> i">(m);
#endif
#ifdef MIXED_KINDS  // error: the operands are of different kinds
  (void)einsum<"i j, j k -> i k">(m, m.to<Int>());
#endif
}
