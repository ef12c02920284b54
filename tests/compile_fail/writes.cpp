// Writes that would be lost, or would not mean what they say.
#include <kiln/kiln.h>

using namespace kiln;

void writes(Tensor<1> row, const Tensor<2>& matrix, const Tensor<1, Int>& whole, const Tensor<1, Bool>& mask) {
  row = matrix.slice(0);
  matrix.slice(1).assign(row);
  whole(0) += 1;
  mask(0) = true;

#ifdef REBIND_A_TEMPORARY  // error: use of deleted function || selected deleted operator
  matrix.slice(0) = row;
#endif
#ifdef REBIND_A_TEMPORARY_TO_A_TEMPORARY  // error: use of deleted function || selected deleted operator
  matrix.slice(0) = row + 1;
#endif
#ifdef NUMBER_TO_A_TEMPORARY  // error: use of deleted function || selected deleted operator
  matrix.slice(0) = 0;
#endif
#ifdef ELEMENT_OR_AN_INT  // error: operands to '?:' have different types || conditional expression is ambiguous
  row(1) = row(0) > 0 ? row(0) : 0;
#endif
#ifdef SIZE_WITHOUT_BRACES  // error: sizes go in braces
  row = matrix.reshape(-1);
#endif
#ifdef TRUE_FOR_KEEPDIM  // error: pass keepdim, not true
  row = sum(matrix, true);
#endif
#ifdef ASSIGN_TO_NAMED_ELEMENT  // error: discards qualifiers || no match for 'operator=' || no viable overloaded '='
  auto old = row(0);
  old = 1;
#endif
#ifdef ADD_TO_NAMED_ELEMENT  // error: discards qualifiers || no match for 'operator+=' || no viable overloaded '+='
  auto old = row(0);
  old += 1;
#endif
#ifdef WRITE_TO_SNAPSHOT  // error: read-only || returns a const value
  row.buffer<const float>()[0] = 1;
#endif
#ifdef ASSIGN_MORE_AXES  // error: the value has more axes than the tensor
  row.assign(matrix);
#endif
#ifdef ADD_MORE_AXES  // error: the value has more axes than the tensor
  row += matrix;
#endif
#ifdef ASSIGN_OTHER_KIND  // error: the operands are of different kinds
  row.assign(whole);
#endif
#ifdef FILL_INT_WITH_FLOATING  // error: a floating scalar does not go with an Int tensor
  whole.fill(0.5);
#endif
#ifdef SCALE_INT_BY_FLOATING  // error: a floating scalar does not go with an Int tensor
  whole *= 0.5;
#endif
#ifdef FLOATING_INTO_INT_ELEMENT  // error: a floating scalar does not go with an Int tensor
  whole(0) = 0.5;
#endif
#ifdef NUMBER_INTO_BOOL_ELEMENT  // error: only true and false go with a Bool tensor
  mask(0) = 2;
#endif
}
