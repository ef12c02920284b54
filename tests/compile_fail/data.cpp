// Items that cannot be made into a batch.
#include <kiln/data.h>
#include <kiln/kiln.h>

#include <string>
#include <utility>
#include <vector>

using namespace kiln;

void items(const std::vector<std::pair<Tensor<1, Int>, int>>& labelled, const std::vector<std::string>& texts) {
  (void)data::batches({}, labelled, data::pad(0, data::unpadded));
  (void)data::batches({}, texts, [](const std::vector<std::string>& batch) { return batch.size(); });

#ifdef STACK_STRINGS  // error: others need a collate function
  (void)data::batches({}, texts);
#endif
#ifdef PAD_TOO_FEW_FIELDS  // error: data::pad needs one argument for each field
  (void)data::batches({}, labelled, data::pad(0));
#endif
#ifdef PAD_A_NUMBER  // error: give data::unpadded for any other field
  (void)data::batches({}, labelled, data::pad(0, 0));
#endif
#ifdef PAD_INT_WITH_FLOATING  // error: a floating scalar does not go with an Int tensor
  (void)data::batches({}, labelled, data::pad(0.5, data::unpadded));
#endif
#ifdef BATCHES_OF_A_SCALAR  // error: batches needs tensors with an axis of items
  (void)data::batches({}, scalar(1));
#endif
}
