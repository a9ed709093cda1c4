/* Azure's List Blobs. */
#ifndef HR_REMOTE_STORES_AZURE_LISTING_H
#define HR_REMOTE_STORES_AZURE_LISTING_H

#include "remote/http/object.h"

/* As the hook `list_page`. `key` is the folder's own in its container, unescaped. */
int hr_azure_list_page(struct hr_object *folder, const char *key,
                       const struct hr_folder_query *query, struct hr_text *next);

#endif
