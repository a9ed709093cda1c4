/*
 * The stages of a batch of Parquet's units. The host waits for the device between them.
 *
 *   find the pages -> check, decompress, decode and measure them -> unfold prefixes, if any
 */
#include "base/arith.h"
#include "base/crc32.h"
#include "codec/host/decoder.h"
#include "formats/parquet/page_kernels.h"
#include "formats/parquet/page_plan.h"

/* For a guess at a unit's pages. If they are more, they are found a second time. */
#define USUAL_PAGE_SIZE (8 * HR_KIB)
#define SPARE_PAGES 8
#define LEAST_HEADER_SIZE 7

enum stage {
    START,
    FOUND,
    PLANNED,
    DECODED,
};

struct state {
    struct hr_page_walk *walks; /* one for each unit */
    struct hr_found_page *found;
    uint64_t found_address;
    struct hr_page_plan plan;
};

static const struct hr_parquet_unit *unit_at(const struct hr_unit_batch *batch, size_t index)
{
    return (const struct hr_parquet_unit *)batch->units[index];
}

/* Says where the thread's error lies. */
static int blame(struct hr_unit_batch *batch, const struct hr_parquet_unit *unit)
{
    struct hr_saved_error error;
    hr_error_save(&error);
    batch->blamed = &unit->unit;
    return hr_fail(error.kind, -error.code, "column '%.100s' of row group %zu: %s",
                   unit->leaf->path, unit->group, error.cause);
}

static int fail_unit(struct hr_unit_batch *batch, const struct hr_parquet_unit *unit,
                     const char *cause)
{
    (void)hr_fail_format("%s", cause);
    return blame(batch, unit);
}

static struct hr_page_walk walk_of(const struct hr_parquet_unit *unit, uint32_t known_pages)
{
    struct hr_page_walk walk = {.wanted_values = unit->value_count};
    size_t count = 0;
    for (size_t i = 0; i < unit->unit.range_count; i++) {
        walk.starts[count] = unit->ranges[i].position;
        walk.sizes[count] = unit->ranges[i].length;
        count += walk.sizes[count] > 0;
    }
    uint64_t size = walk.sizes[0] + walk.sizes[1];
    uint64_t guess = unit->page_count > 0 ? unit->page_count : hr_min(size / USUAL_PAGE_SIZE, 64);
    walk.capacity =
        (uint32_t)hr_max(hr_min(guess + SPARE_PAGES, size / LEAST_HEADER_SIZE), known_pages);
    return walk;
}

static int find_pages(struct hr_unit_batch *batch, struct state *state)
{
    uint64_t size = 0;
    for (size_t i = 0; i < batch->count; i++) {
        state->walks[i] = walk_of(unit_at(batch, i), state->walks[i].count);
        state->walks[i].pages = size;
        size += state->walks[i].capacity * sizeof *state->found;
    }
    free(state->found);
    state->found = malloc(size + 1);
    int rc = state->found != NULL ? hr_queue_alloc(batch->queue, size, &state->found_address)
                                  : hr_fail_no_memory();
    for (size_t i = 0; i < batch->count; i++) {
        state->walks[i].pages += state->found_address;
    }
    if (rc == 0) {
        rc = hr_queue_exchange(batch->queue, &hr_page_walk_kernel, state->walks,
                               sizeof *state->walks, batch->count);
    }
    rc = rc != 0 ? rc : hr_queue_download(batch->queue, state->found, state->found_address, size);
    batch->stage = FOUND;
    return rc != 0 ? rc : HR_ADVANCE_AGAIN;
}

static const struct hr_found_page *pages_of(const struct state *state, size_t unit)
{
    return state->found +
           ((state->walks[unit].pages - state->found_address) / sizeof *state->found);
}

static int check_walk(const struct hr_parquet_unit *unit, const struct hr_page_walk *walk)
{
    if (walk->outcome != HR_HEADER_SOUND) {
        return walk->outcome == HR_HEADER_INVALID
                   ? hr_fail_format("the header of its page %u is invalid", walk->count)
                   : hr_fail_format("its page %u passes the end of its chunk", walk->count);
    }
    uint64_t claimed = walk->wanted_values != 0 ? walk->wanted_values : unit->most_values;
    if (walk->values > claimed || walk->values < walk->wanted_values) {
        return hr_fail_format("its pages have %llu values, but the footer says %llu",
                              (unsigned long long)walk->values, (unsigned long long)claimed);
    }
    return 0;
}

/* Returns HR_ADVANCE_AGAIN if the pages must be found again, or their streams are surveyed. */
static int measure_pages(struct hr_unit_batch *batch, struct state *state)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (check_walk(unit_at(batch, i), &state->walks[i]) < 0) {
            return blame(batch, unit_at(batch, i));
        }
        if (state->walks[i].count > state->walks[i].capacity) {
            return find_pages(batch, state);
        }
    }
    for (size_t i = 0; i < batch->count; i++) {
        if (hr_page_plan_measure(&state->plan, unit_at(batch, i), pages_of(state, i),
                                 state->walks[i].count) < 0) {
            return blame(batch, unit_at(batch, i));
        }
    }
    batch->stage = PLANNED;
    bool is_queued = false;
    int rc = 0;
    for (unsigned codec = 0; rc == 0 && codec < HR_CODEC_COUNT; codec++) {
        struct hr_array *streams = &state->plan.streams[codec].tasks;
        rc = hr_queue_survey(batch->queue, codec, streams->items, streams->count, &is_queued);
    }
    return rc == 0 && is_queued ? HR_ADVANCE_AGAIN : rc;
}

static int reserve(struct hr_queue *queue, const struct hr_page_plan *plan)
{
    uint64_t size = plan->scratch_size;
    for (unsigned codec = 0; codec < HR_CODEC_COUNT; codec++) {
        const struct hr_coded *streams = plan->streams[codec].tasks.items;
        for (size_t i = 0; i < plan->streams[codec].tasks.count; i++) {
            size += hr_queue_decompress_size(queue, codec, &streams[i]);
        }
    }
    return hr_queue_reserve(queue, size);
}

/* It may be done again, since the kernels set all that they have set before. */
static int decode_pages(struct hr_unit_batch *batch, const struct state *state)
{
    const struct hr_array *pages = &state->plan.pages.tasks;
    int rc = hr_queue_exchange(batch->queue, &hr_page_decode_kernel, pages->items,
                               sizeof(struct hr_page), pages->count);
    if (rc == 0 && !state->plan.has_prefixes) {
        rc = hr_segments_measure(&batch->segments, batch->queue);
    }
    batch->stage = DECODED;
    return rc != 0 ? rc : HR_ADVANCE_AGAIN;
}

static int start_decoding(struct hr_unit_batch *batch, struct state *state)
{
    struct hr_page_plan *plan = &state->plan;
    int rc = reserve(batch->queue, plan);
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        rc = hr_page_plan_add(plan, batch, unit_at(batch, i), pages_of(state, i),
                              state->walks[i].count);
    }
    if (rc == 0 && plan->checksums.tasks.count > 0) {
        rc = hr_queue_is_on_gpu(batch->queue) ? 0 : hr_crc32_load();
        rc = rc != 0
                 ? rc
                 : hr_queue_exchange(batch->queue, &hr_page_checksum_kernel,
                                     plan->checksums.tasks.items, sizeof(struct hr_page_checksum),
                                     plan->checksums.tasks.count);
    }
    for (unsigned codec = 0; rc == 0 && codec < HR_CODEC_COUNT; codec++) {
        struct hr_array *streams = &plan->streams[codec].tasks;
        rc = hr_queue_decompress(batch->queue, codec, streams->items, streams->count);
    }
    rc = rc != 0 ? rc : hr_segments_upload(&batch->segments, batch->queue);
    for (size_t i = 0; rc == 0 && i < plan->pages.tasks.count; i++) {
        ((struct hr_page *)plan->pages.tasks.items)[i].segments += batch->segments.address;
    }
    return rc != 0 ? rc : decode_pages(batch, state);
}

static int check_bytes(struct hr_unit_batch *batch, const struct hr_page_plan *plan)
{
    for (size_t i = 0; i < plan->checksums.tasks.count; i++) {
        if (((const struct hr_page_checksum *)plan->checksums.tasks.items)[i].checksum != 0) {
            return fail_unit(batch, hr_page_list_unit(&plan->checksums, i),
                             "a page does not match its checksum");
        }
    }
    for (unsigned codec = 0; codec < HR_CODEC_COUNT; codec++) {
        const struct hr_coded *streams = plan->streams[codec].tasks.items;
        for (size_t i = 0; i < plan->streams[codec].tasks.count; i++) {
            if (streams[i].fault != HR_FAULT_NONE) {
                (void)hr_fail_format("a page is not sound %s: %s", hr_codec_title(codec),
                                     hr_fault_clause(streams[i].fault));
                return blame(batch, hr_page_list_unit(&plan->streams[codec], i));
            }
        }
    }
    return 0;
}

/* Checks the pages from `*index` on that are the unit's, and passes them. */
static int check_unit(const struct hr_parquet_unit *unit, const struct hr_page_list *list,
                      size_t *index)
{
    static const char *const causes[] = {
        [HR_PAGE_BAD_LEVELS] = "a page's levels are invalid or cut short",
        [HR_PAGE_CUT_SHORT] = "a page is too short for its values",
        [HR_PAGE_BAD_RUNS] = "a page's runs of values are invalid or cut short",
        [HR_PAGE_BAD_INDEXES] = "a page has an index that is not in the dictionary",
        [HR_PAGE_BAD_DELTAS] = "a page's deltas have an invalid header or are cut short",
        [HR_PAGE_BAD_LENGTHS] = "a page has an invalid length",
        [HR_PAGE_TOO_LONG] = "a page has more than 4 GiB of strings",
    };
    bool is_counted = unit->rows != HR_UNKNOWN_ROWS;
    uint64_t rows = 0;
    for (; *index < list->tasks.count && hr_page_list_unit(list, *index) == unit; ++*index) {
        const struct hr_page *page = (const struct hr_page *)list->tasks.items + *index;
        if (page->fault != HR_PAGE_SOUND) {
            return hr_fail_format("%s", causes[page->fault]);
        }
        if (is_counted && rows == 0 && page->starts_within_row) {
            return hr_fail_format("its first repetition level is not 0");
        }
        rows += page->page_type != HR_DICTIONARY_PAGE ? page->rows : 0;
    }
    if (is_counted && rows != unit->rows) {
        return hr_fail_format("its pages have %llu rows where there should be %llu",
                              (unsigned long long)rows, (unsigned long long)unit->rows);
    }
    return 0;
}

static int check_pages(struct hr_unit_batch *batch, const struct state *state)
{
    for (size_t i = 0, page = 0; i < batch->count; i++) {
        if (check_unit(unit_at(batch, i), &state->plan.pages, &page) < 0) {
            return blame(batch, unit_at(batch, i));
        }
    }
    return 0;
}

/* Only now is it known how long their strings are. */
static int unfold_pages(struct hr_unit_batch *batch, const struct state *state)
{
    const struct hr_array *tasks = &state->plan.pages.tasks;
    struct hr_page *pages = tasks->items;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < tasks->count; i++) {
        if (pages[i].encoding == HR_DELTA_BYTE_ARRAY && pages[i].value_count > 0) {
            rc = hr_queue_alloc(batch->queue, pages[i].text_size, &pages[i].text);
        }
    }
    rc = rc != 0 ? rc
                 : hr_queue_exchange(batch->queue, &hr_page_unfold_kernel, pages, sizeof *pages,
                                     tasks->count);
    rc = rc != 0 ? rc : hr_segments_measure(&batch->segments, batch->queue);
    return rc != 0 ? rc : HR_ADVANCE_PLACE;
}

static int conclude(struct hr_unit_batch *batch, struct state *state)
{
    int rc = check_bytes(batch, &state->plan);
    if (rc == 0 && hr_queue_was_late(batch->queue)) {
        return decode_pages(batch, state);
    }
    rc = rc < 0 ? rc : check_pages(batch, state);
    return rc < 0 ? rc : state->plan.has_prefixes ? unfold_pages(batch, state) : HR_ADVANCE_PLACE;
}

static int advance(struct hr_unit_batch *batch)
{
    if (batch->stage == START) {
        struct state *state = batch->state = calloc(1, sizeof *state);
        if (state == NULL) {
            return hr_fail_no_memory();
        }
        state->walks = calloc(batch->count, sizeof *state->walks);
        return state->walks != NULL ? find_pages(batch, state) : hr_fail_no_memory();
    }
    int rc = batch->stage == FOUND ? measure_pages(batch, batch->state) : 0;
    if (rc != 0) {
        return rc;
    }
    return batch->stage == PLANNED ? start_decoding(batch, batch->state)
                                   : conclude(batch, batch->state);
}

static void free_state(void *argument)
{
    struct state *state = argument;
    hr_page_plan_free(&state->plan);
    free(state->found);
    free(state->walks);
    free(state);
}

const struct hr_unit_kind hr_parquet_pages = {.advance = advance, .free_state = free_state};
