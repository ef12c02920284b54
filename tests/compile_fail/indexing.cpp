// Mistakes in indexing, scans and sorting.
#include <kiln/indexing.h>
#include <kiln/masking.h>
#include <kiln/scan.h>
#include <kiln/sorting.h>

using namespace kiln;

void indexing(const Tensor<2>& x, const Tensor<1, Int>& rows, const Tensor<2, Int>& indices, const Tensor<0>& number) {
  const Tensor<2> added = index_add(scatter(x, 0, indices, 1), 0, rows, embedding(rows, x));
  const Tensor<0> middle = median(cummax(added, 0).values, {0, 1});
  (void)searchsorted(sort(middle.flatten()).values, number);

#ifdef SCATTER_OF_WHOLE_ROWS  // error: scatter needs indices and values of the tensor's rank
  (void)scatter(x, 0, rows, x);
#endif
#ifdef SCATTER_OF_ANOTHER_KIND  // error: the operands are of different kinds
  (void)scatter(x, 0, indices, indices);
#endif
#ifdef MASK_WITH_TOO_MANY_AXES  // error: the mask has more axes than the tensor
  (void)select_rows(rows, Tensor<2, Bool>());
#endif
#ifdef EMBEDDING_WITH_THE_WEIGHT_FIRST  // error: embedding takes the Int indices first
  (void)embedding(x, rows);
#endif
#ifdef MASK_OF_INTS  // error: this operation needs a Bool tensor
  (void)mask_select(x, indices);
#endif
#ifdef SORT_OF_RANK_0  // error: this operation works along an axis
  (void)sort(number);
#endif
#ifdef MEDIAN_OF_INTS  // error: this operation needs a Float tensor
  (void)median(rows);
#endif
}
