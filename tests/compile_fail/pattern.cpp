// Mistakes in patterns and contracts.
#include <kiln/kiln.h>

using namespace kiln;

void patterns(const Tensor<3>& x, const Tensor<dynamic>& unknown) {
  (void)unpack<"b h", "b ... (h 2) _">(x);
  (void)unpack<"b", "b _ _ _ _ _ _ _">(unknown);
  assert_tensor(x).has_dims({1, 2, 3}).equals(unknown);

#ifdef STRAY_CHARACTER  // error: a pattern holds names, integers, _, ... and (products), separated by spaces
  auto [b] = unpack<"b", "b, h, w">(x);
#endif
#ifdef HUGE_INTEGER  // error: an integer in the pattern does not fit in 64 bits
  auto [b] = unpack<"b", "b h 9223372036854775808">(x);
#endif
#ifdef SECOND_ELLIPSIS  // error: a pattern can have only one ...
  auto [b] = unpack<"b", "... b ...">(x);
#endif
#ifdef UNCLOSED_PRODUCT  // error: a ( in the pattern is never closed
  auto [b] = unpack<"b", "b h (w p">(x);
#endif
#ifdef UNOPENED_PRODUCT  // error: a ) in the pattern closes nothing
  auto [b] = unpack<"b", "b h w)">(x);
#endif
#ifdef EMPTY_PRODUCT  // error: write 1 for an axis of size 1
  auto [b] = unpack<"b", "b () w">(x);
#endif
#ifdef NESTED_PRODUCT  // error: parentheses in a pattern can hold only names and integers
  auto [b] = unpack<"b", "b h (w (p q))">(x);
#endif
#ifdef UNKNOWN_KEY  // error: a key is not a name in the pattern
  auto [b, z] = unpack<"b z", "b h w">(x);
#endif
#ifdef KEYS_AFTER_PATTERN  // error: the keys are names separated by spaces, and come before the pattern
  auto [b] = unpack<"b ...", "b">(x);
#endif
#ifdef TOO_MANY_TERMS  // error: the pattern has more terms than the tensor has axes
  auto [b] = unpack<"b", "b ... c h w">(x);
#endif
#ifdef TOO_FEW_TERMS  // error: the pattern has fewer terms than the tensor has axes
  auto [b] = unpack<"b", "b c">(x);
#endif
#ifdef MORE_TERMS_THAN_ANY_RANK  // error: the pattern has more terms than the tensor has axes
  auto [b] = unpack<"b", "b _ _ _ _ _ _ _ _">(unknown);
#endif
#ifdef SHORT_DIMS  // error: has_dims needs one size for each axis
  assert_tensor(x).has_dims({1, 2});
#endif
#ifdef SHORT_NAMED_DIMS  // error: has_named_dims needs one name and size for each axis
  assert_tensor(x).has_named_dims({{"b", 1}, {"h", 2}});
#endif
#ifdef EQUALS_OTHER_RANK  // error: equals and is_close need tensors of one rank
  assert_tensor(x).equals(zeros({2}));
#endif
#ifdef CLOSE_TO_OTHER_KIND  // error: equals and is_close need tensors of one kind
  assert_tensor(x).is_close(x.to<Int>());
#endif
}
