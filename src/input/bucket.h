/* Finds the objects that a folder or a pattern in an S3 bucket stands for. */
#ifndef HR_INPUT_BUCKET_H
#define HR_INPUT_BUCKET_H

#include "call/call.h"
#include "input/paths.h"

/* As hr_paths_expand. If the URL names an object, it sets `*file`, which the caller closes. */
int hr_bucket_expand(struct hr_paths *paths, const char *url, struct hr_call *call, hr_file **file);

#endif
