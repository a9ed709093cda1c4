/* What the files that open a checkpoint share. Errors have their cause alone. */
#ifndef HR_FORMATS_OPEN_H
#define HR_FORMATS_OPEN_H

#include "formats/checkpoint.h"

/* `path` is a file or an index. `*is_outdated` tells that a save replaced the index meanwhile. */
int hr_checkpoint_read_headers(hr_checkpoint *checkpoint, const char *path, hr_format format,
                               bool *is_outdated);

int hr_checkpoint_open_url(struct hr_series *series, const char *url, hr_format format,
                           hr_checkpoint **opened);

#endif
