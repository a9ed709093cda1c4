#include "save/mark.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "save/lease.h"

static const char *const suffixes[HR_MARK_KIND_COUNT] = {"tmp", "lease", "lock", "replaced"};

struct hr_mark hr_mark_new(enum hr_mark_kind kind, const char *target_name, uint64_t token)
{
    return (struct hr_mark){kind, hr_target_key(target_name), hr_process_self(), token};
}

void hr_mark_name(const struct hr_mark *mark, char name[NAME_MAX + 1])
{
    snprintf(name, NAME_MAX + 1,
             HR_MARK_PREFIX "%08" PRIx32 "-%08" PRIx32 "-%" PRIx32 "-%" PRIx32 "-%012" PRIx64 ".%s",
             mark->key, mark->process.machine, mark->process.pid, mark->process.start, mark->token,
             suffixes[mark->kind]);
}

static uint64_t take_number(const char **at)
{
    char *end;
    uint64_t number = strtoull(*at, &end, 16);
    *at = end + (*end != '\0');
    return number;
}

bool hr_mark_parse(const char *name, struct hr_mark *mark)
{
    if (!hr_starts_with(name, HR_MARK_PREFIX)) {
        return false;
    }
    const char *at = name + strlen(HR_MARK_PREFIX);
    /* Release 0.1.0 left drafts with a random number alone. */
    if (strspn(at, "0123456789abcdef") == 16 && strcmp(at + 16, ".tmp") == 0) {
        *mark = (struct hr_mark){.kind = HR_MARK_DRAFT};
        return true;
    }
    mark->key = (uint32_t)take_number(&at);
    mark->process.machine = (uint32_t)take_number(&at);
    mark->process.pid = (uint32_t)take_number(&at);
    mark->process.start = (uint32_t)take_number(&at);
    mark->token = take_number(&at);
    for (int kind = 0; kind < HR_MARK_KIND_COUNT; kind++) {
        char written[NAME_MAX + 1];
        mark->kind = (enum hr_mark_kind)kind;
        hr_mark_name(mark, written);
        if (strcmp(written, name) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_abandoned(const struct hr_found_mark *found, const struct hr_process *self,
                         uint64_t now)
{
    const struct hr_mark *mark = &found->mark;
    bool is_lease = mark->kind == HR_MARK_LEASE || mark->kind == HR_MARK_LOCK;
    enum hr_life life = hr_process_life(&mark->process, self);
    /* A lease outlasts its save if the store would not delete it. */
    if (life == HR_LIFE_ALIVE && is_lease && mark->process.pid == self->pid) {
        return !hr_lease_is_ours(mark->token);
    }
    if (life != HR_LIFE_UNKNOWN) {
        return life == HR_LIFE_DEAD;
    }
    return found->listed->modified + (is_lease ? HR_LEASE_TERM : HR_STALE_AGE) < now;
}

int hr_marks_find(struct hr_store *store, struct hr_marks *marks)
{
    /* Before the listing, or a pause of ours would make every lease look old. */
    uint64_t now = hr_store_now(store);
    int rc = store->calls->list(store, HR_MARK_PREFIX, HR_LIST_TIMES, &marks->listing);
    if (rc < 0 || marks->listing.count == 0) {
        return rc;
    }
    marks->count = 0;
    marks->items = calloc(marks->listing.count, sizeof *marks->items);
    if (marks->items == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_process self = hr_process_self();
    for (size_t i = 0; i < marks->listing.count; i++) {
        struct hr_found_mark *found = &marks->items[marks->count];
        found->listed = &marks->listing.items[i];
        if (hr_mark_parse(found->listed->name, &found->mark)) {
            found->is_abandoned = is_abandoned(found, &self, now);
            marks->count++;
        }
    }
    /* A list of replaced shards lasts as long as its save's lease. */
    for (size_t i = 0; i < marks->count; i++) {
        struct hr_found_mark *found = &marks->items[i];
        if (found->mark.kind == HR_MARK_REPLACED) {
            const struct hr_found_mark *lease = hr_marks_lease(marks, found->mark.token);
            found->is_abandoned = lease == NULL || lease->is_abandoned;
        }
    }
    return 0;
}

void hr_marks_free(struct hr_marks *marks)
{
    free(marks->items);
    hr_listing_free(&marks->listing);
    *marks = (struct hr_marks){0};
}

size_t hr_marks_count_leases(const struct hr_marks *marks, uint32_t key)
{
    size_t count = 0;
    for (size_t i = 0; i < marks->count; i++) {
        const struct hr_found_mark *found = &marks->items[i];
        count +=
            found->mark.kind == HR_MARK_LEASE && found->mark.key == key && !found->is_abandoned;
    }
    return count;
}

const struct hr_found_mark *hr_marks_lease(const struct hr_marks *marks, uint64_t token)
{
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->items[i].mark.kind == HR_MARK_LEASE && marks->items[i].mark.token == token) {
            return &marks->items[i];
        }
    }
    return NULL;
}
