/* Finds the checkpoint that a URL stands for. Errors give the cause alone. */
#ifndef HR_FORMATS_TENSORS_SEARCH_H
#define HR_FORMATS_TENSORS_SEARCH_H

#include "formats/tensors/format.h"

int hr_checkpoint_search(struct hr_call *call, const char *url,
                         const struct hr_tensor_format *format, bool may_outline,
                         hr_checkpoint **opened);

#endif
