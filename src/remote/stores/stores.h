/* Asks a server what an object is. */
#ifndef HR_REMOTE_STORES_STORES_H
#define HR_REMOTE_STORES_STORES_H

#include "remote/http/client.h"

/* Finds its size and its version, and keeps its first bytes. */
int hr_object_probe(struct hr_object *object, const struct hr_settings *settings,
                    const struct hr_cancel_check *cancel);

/* For WebHDFS, whose data does not say what it is from: fails unless the file is still the same. */
int hr_object_confirm(struct hr_object *object, const struct hr_settings *settings,
                      const struct hr_cancel_check *cancel);

/* When the open version was written, in nanoseconds since 1970, or 0 if the server does not tell.
 */
uint64_t hr_object_modified(const struct hr_object *object);

#endif
