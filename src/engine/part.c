#include "engine/part.h"

#include <stdlib.h>

#include "engine/blocking.h"

/* A large file of a list may keep the caller's own thread for long, so its progress is passed up.
 */
static bool is_still_wanted(void *argument, uint64_t nbytes)
{
    struct hr_transfer *whole = argument;
    const hr_options *options = &whole->options;
    if (options->on_progress != NULL && whole->files != NULL &&
        pthread_equal(pthread_self(), whole->caller) && hr_transfer_is_running(whole) &&
        !options->on_progress(options->user_data, hr_transfer_progress(whole) + nbytes)) {
        hr_transfer_cancel(whole);
    }
    return hr_transfer_is_running(whole);
}

hr_options hr_part_options(struct hr_transfer *whole)
{
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = is_still_wanted;
    options.user_data = whole;
    return options;
}

/* Only the sentences that need no detail of their own can be passed up. */
static void absorb(struct hr_transfer *whole, const struct hr_transfer *part)
{
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        whole->route_bytes[hr_transfer_final_route(part, route)] += part->route_bytes[route];
    }
    whole->staged_bytes += part->staged_bytes;
    whole->ring_bytes += part->ring_bytes;
    whole->drawn.requests += part->drawn.requests;
    whole->drawn.retries += part->drawn.retries;
    whole->reasons |= part->reasons & ~hr_reasons_with_details();
}

static int run(struct hr_transfer *whole, struct hr_transfer_arguments arguments, uint64_t nbytes,
               bool is_all_of_file)
{
    hr_options options = hr_part_options(whole);
    arguments.options = &options;
    arguments.settings = &whole->settings;
    struct hr_transfer part;
    int rc = hr_transfer_describe(&part, &arguments);
    part.memory = whole->memory;
    part.siblings_size = whole->siblings_size;
    rc = rc < 0 ? rc : hr_gds_check(&part);
    if (rc < 0) {
        hr_range_list_free(&part.list);
        return rc;
    }
    if (!hr_run_blocking(&part)) {
        return hr_fail_stranded();
    }
    hr_transfer_quiesce(&part);
    if (part.outcome != HR_OUTCOME_RUNNING) {
        return part.outcome == HR_OUTCOME_FAILED ? hr_error_restore(&part.error)
                                                 : hr_fail_cancelled();
    }
    if (hr_transfer_progress(&part) != nbytes || (is_all_of_file && part.facts.size != nbytes)) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE, "its size changed during the read");
    }
    absorb(whole, &part);
    return 0;
}

int hr_part_read_file(struct hr_transfer *whole, hr_file *file, char *memory, size_t size)
{
    return run(whole, hr_arguments_at(HR_READ, file, memory, size, 0, NULL), size, true);
}

int hr_part_read_ranges(struct hr_transfer *whole, hr_file *file, const struct hr_range *ranges,
                        size_t count)
{
    int64_t *offsets = reallocarray(NULL, count, 3 * sizeof *offsets);
    if (offsets == NULL) {
        return hr_fail_no_memory();
    }
    int64_t *sizes = offsets + count;
    int64_t *positions = sizes + count;
    hr_ranges list = {sizeof list, 0, offsets, sizes, 0, positions, NULL};
    uint64_t total = 0;
    for (const struct hr_range *range = ranges; range < ranges + count; range++) {
        bool continues = range > ranges && !whole->list.spans_allocations &&
                         range->offset == range[-1].offset + range[-1].length &&
                         range->position == range[-1].position + range[-1].length;
        if (!continues) {
            offsets[list.count] = (int64_t)range->offset;
            positions[list.count] = (int64_t)range->position;
            sizes[list.count++] = 0;
        }
        sizes[list.count - 1] += (int64_t)range->length;
        total += range->length;
    }
    char *buffer = whole->extent.address;
    struct hr_transfer_arguments arguments =
        list.count == 1
            ? hr_arguments_at(HR_READ, file, buffer + ranges->position, total, ranges->offset, NULL)
            : hr_arguments_of(HR_READ, file, buffer, whole->list.buffer_size, &list, NULL);
    arguments.spans_allocations = whole->list.spans_allocations;
    int rc = run(whole, arguments, total, false);
    free(offsets);
    return rc;
}
