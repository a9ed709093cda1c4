#include "save/store.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "headrace/remote.h"

int hr_store_open(const struct hr_target *target, uint64_t flags, struct hr_call *call,
                  struct hr_store **store)
{
    *store = NULL;
    int rc = hr_is_url(target->folder_path) ? hr_bucket_open(target, call, store)
                                            : hr_disk_open(target->folder_path, flags, store);
    if (*store == NULL) {
        return hr_fail_no_memory();
    }
    (*store)->call = call;
    return rc;
}

void hr_store_close(struct hr_store *store)
{
    if (store != NULL) {
        store->calls->close(store);
    }
}

uint64_t hr_store_now(const struct hr_store *store)
{
    return hr_time_of_day() - (uint64_t)store->clock_lead;
}

int hr_store_read_index(struct hr_store *store, const char *name, struct hr_index *index)
{
    hr_file *file = NULL;
    int rc = store->calls->open(store, name, &file);
    rc = rc < 0 ? rc : hr_index_read(file, store->reading, index);
    if (rc < 0) {
        hr_index_free(index);
    }
    hr_close(file);
    return rc;
}

void hr_store_warn(const struct hr_store *store, const char *format, ...)
{
    char sentence[HR_REASON_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    hr_log(HR_LOG_WARNING, "%s", sentence);
    hr_tally_remark(&store->call->tally, sentence);
}

int hr_listing_add(struct hr_listing *listing, const char *name, const char *upload,
                   uint64_t modified)
{
    struct hr_array array = {listing->items, listing->count, listing->capacity};
    struct hr_listed listed = {strdup(name), upload != NULL ? strdup(upload) : NULL, modified};
    bool has_copies = listed.name != NULL && (upload == NULL || listed.upload != NULL);
    struct hr_listed *added = has_copies ? hr_array_add(&array, sizeof listed) : NULL;
    if (added == NULL) {
        free(listed.name);
        free(listed.upload);
        return hr_fail_no_memory();
    }
    *added = listed;
    *listing = (struct hr_listing){array.items, array.count, array.capacity};
    return 0;
}

void hr_listing_free(struct hr_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->items[i].name);
        free(listing->items[i].upload);
    }
    free(listing->items);
    *listing = (struct hr_listing){0};
}
