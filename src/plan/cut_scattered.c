/* Cuts scattered extents: large ones as stretches of the file, and small ones into packs. */
#include "base/error.h"
#include "gpu/gather.h"
#include "plan/cutter.h"

/* What a system call costs, in bytes copied. */
#define CALL_COST 2048

/* What is worth waking a thread for. Larger packs are faster, up to all that a slot holds. */
#define MIN_PACK_COST (128 * HR_KIB)
#define PACKS_PER_THREAD 2

/* Enough to fill a slot with ranges of 1 KiB. More would delay other files' turns. */
#define MAX_PACK_COST (9 * HR_MIB)

/* The GPU starts on the first pack while the next one's table is being written. */
#define MAX_GATHER_RANGES 16384
#define MAX_GATHER_BYTES (64 * HR_MIB)
#define MAX_GATHERED_RANGE (512 * HR_KIB)
#define MAX_UNCOUNTED_RANGE (16 * HR_KIB)
#define MAX_SURVEYED_RANGES (256 * HR_KIB)

/* Each joined range costs the GPU a copy, so smaller ones are better off in packs. */
#define MIN_MEAN_JOINED_RANGE (32 * HR_KIB)

/* What one pack may hold. */
struct limits {
    uint64_t range_length;
    uint64_t range_count;
    uint64_t room; /* for its bytes, and HR_PACK_WORD of padding for each range */
    uint64_t cost; /* its bytes, and the overhead for each range */
    uint64_t overhead;
};

static struct limits find_limits(const struct hr_cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    size_t slot = input->slot_size;
    if (cutter->facts->is_pinned) {
        return (struct limits){MAX_GATHERED_RANGE,
                               hr_min(slot / sizeof(struct hr_range), MAX_GATHER_RANGES),
                               UINT64_MAX, MAX_GATHER_BYTES, 0};
    }
    uint64_t cost = cutter->scale + (input->extents->count * CALL_COST);
    cost = hr_max(cost / input->threads / PACKS_PER_THREAD, MIN_PACK_COST);
    cost = input->settings->task_size != HR_AUTO ? input->settings->task_size : cost;
    if (input->extents->files != NULL) {
        bool each_alone = cutter->facts->cufile == HR_CUFILE_ALWAYS;
        return (struct limits){each_alone ? 0 : slot, UINT32_MAX, UINT64_MAX, hr_min(cost, slot),
                               CALL_COST};
    }
    struct hr_pack_layout layout = hr_pack_layout(slot);
    return (struct limits){slot / 8, (slot - layout.table_at) / sizeof(struct hr_range),
                           layout.bounce_at, hr_min(cost, MAX_PACK_COST), CALL_COST};
}

static bool seems_cached(const struct hr_cutter *cutter, const struct hr_chunk *pack)
{
    const struct hr_range *ranges = cutter->input->extents->items + pack->first_range;
    const size_t samples[] = {0, pack->range_count / 2, pack->range_count - 1};
    for (size_t i = 0; i < HR_COUNT_OF(samples); i++) {
        const struct hr_range *range = &ranges[samples[i]];
        if (range->length > 0 &&
            hr_cutter_residency(cutter, range->offset, range->length) != HR_RESIDENCY_CACHED) {
            return false;
        }
    }
    return true;
}

/* A direct pack still takes its cached ranges from the page cache, as it finds them. */
static void choose_route(const struct hr_cutter *cutter, struct hr_chunk *pack)
{
    const struct hr_plan_input *input = cutter->input;
    const struct hr_source_facts *facts = cutter->facts;
    hr_reasons *reasons = &cutter->plan->reasons;
    bool is_read = input->direction == HR_READ;
    if (facts->is_pinned) {
        hr_cutter_give_to_pin(cutter, pack);
        pack->staged = true;
        return;
    }
    if (input->extents->files != NULL) {
        pack->kind = HR_BY_FILE_LIST;
        if (pack->length > 0) {
            pack->staged = cutter->on_gpu;
            *reasons |= HR_BECAUSE(SMALL_FILES) | (cutter->on_gpu ? HR_BECAUSE(GPU_STAGED) : 0);
        }
        return;
    }
    bool spares_cufile =
        facts->cufile == HR_CUFILE_UNLESS_CACHED && (!is_read || seems_cached(cutter, pack));
    if (facts->cufile != HR_CUFILE_NEVER && !spares_cufile) {
        hr_cutter_give_to_cufile(cutter, pack);
        return;
    }
    pack->staged = cutter->on_gpu;
    if (!is_read) {
        *reasons |= HR_BECAUSE(SMALL_RANGES_WRITTEN);
    } else if (spares_cufile) {
        *reasons |= HR_BECAUSE(ALREADY_CACHED);
    } else if (!hr_plan_wants_direct(HR_READ, input->settings, facts, pack->length)) {
        *reasons |= hr_cutter_policy(cutter, false);
    } else if (facts->direct_alignment == 0) {
        *reasons |= HR_BECAUSE(DIRECT_REFUSED);
    } else {
        pack->route = HR_ROUTE_ODIRECT;
        pack->staged = true;
        *reasons |= hr_cutter_policy(cutter, true);
    }
}

static int add_pack(const struct hr_cutter *cutter, size_t first, size_t end, uint64_t length)
{
    struct hr_chunk *pack = hr_cutter_add(cutter, 0, length);
    if (pack == NULL) {
        return hr_fail_no_memory();
    }
    pack->first_range = first;
    pack->range_count = (uint32_t)(end - first);
    choose_route(cutter, pack);
    return 0;
}

static int close_pack(const struct hr_cutter *cutter, size_t first, size_t end, uint64_t length)
{
    return length > 0 ? add_pack(cutter, first, end, length) : 0;
}

/* Extents that follow each other in the list and in the file, with nothing between them. */
struct stretch {
    size_t first;
    size_t end;
    uint64_t length;
};

static struct stretch stretch_from(const struct hr_cutter *cutter, size_t first, size_t limit)
{
    const struct hr_range *ranges = cutter->input->extents->items;
    struct stretch stretch = {first, first + 1, ranges[first].length};
    while (stretch.end < limit &&
           ranges[stretch.end].offset == ranges[first].offset + stretch.length) {
        stretch.length += ranges[stretch.end++].length;
    }
    return stretch;
}

/* It pays where the bytes pass through slots anyway, or where O_DIRECT wants whole blocks. */
static bool should_join(const struct hr_cutter *cutter, const struct stretch *stretch,
                        const struct limits *limits)
{
    const struct hr_plan_input *input = cutter->input;
    size_t count = stretch->end - stretch->first;
    if (count == 1 || stretch->length <= limits->range_length ||
        stretch->length / count < MIN_MEAN_JOINED_RANGE) {
        return false;
    }
    return cutter->on_gpu || (cutter->facts->direct_alignment != 0 &&
                              hr_plan_wants_direct(input->direction, input->settings, cutter->facts,
                                                   stretch->length));
}

/* A large file of a list is a pack with no length, and gets its own plan once it is open. */
static int cut_large(const struct hr_cutter *cutter, size_t first, uint64_t length)
{
    const struct hr_extents *extents = cutter->input->extents;
    return extents->files != NULL ? add_pack(cutter, first, first + 1, 0)
                                  : hr_cut_stretch(cutter, &extents->items[first], length);
}

/* Packs the small ranges from `first` up to `end`, and cuts each large one by itself. */
static int cut_singly(const struct hr_cutter *cutter, size_t first, size_t end,
                      const struct limits *limits)
{
    uint64_t length = 0;
    int rc = 0;
    for (size_t i = first; rc == 0 && i < end; i++) {
        uint64_t next = cutter->input->extents->items[i].length;
        size_t count = i - first + 1;
        bool is_large = next > limits->range_length;
        if (is_large || count > limits->range_count ||
            length + next + (count * HR_PACK_WORD) > limits->room ||
            length + next + (count * limits->overhead) > limits->cost) {
            rc = close_pack(cutter, first, i, length);
            first = i + is_large;
            length = 0;
        }
        if (is_large && rc == 0) {
            rc = cut_large(cutter, i, next);
        }
        length += is_large ? 0 : next;
    }
    return rc < 0 ? rc : close_pack(cutter, first, end, length);
}

static int cut_joining(const struct hr_cutter *cutter, size_t first, size_t end,
                       const struct limits *limits)
{
    size_t uncut = first;
    int rc = 0;
    for (size_t i = first; rc == 0 && i < end;) {
        struct stretch stretch = stretch_from(cutter, i, end);
        if (should_join(cutter, &stretch, limits)) {
            rc = cut_singly(cutter, uncut, i, limits);
            rc = rc < 0 ? rc : cut_large(cutter, i, stretch.length);
            uncut = stretch.end;
        }
        i = stretch.end;
    }
    return rc < 0 ? rc : cut_singly(cutter, uncut, end, limits);
}

/* For the kernel, with no look at the extents. Such a pack's length is left at 0. */
static int cut_by_number(const struct hr_cutter *cutter, size_t first, size_t end, size_t most)
{
    int rc = 0;
    for (; rc == 0 && first < end; first += most) {
        rc = add_pack(cutter, first, hr_min(first + most, end), 0);
    }
    return rc;
}

int hr_cut_scattered(const struct hr_cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    const struct hr_source *source = cutter->source;
    const struct hr_source_facts *facts = cutter->facts;
    size_t first = source->first;
    size_t end = first + source->count;
    if (hr_extents_are_on_gpu(input->extents)) {
        size_t tiles = input->slot_size / sizeof(uint64_t);
        return cut_by_number(cutter, first, end,
                             hr_min(tiles * HR_TILE_RANGES, MAX_SURVEYED_RANGES));
    }
    if (facts->has_urls) {
        return add_pack(cutter, first, end, 0);
    }
    struct limits limits = find_limits(cutter);
    if (facts->is_pinned && source->longest <= MAX_UNCOUNTED_RANGE) {
        return cut_by_number(cutter, first, end, limits.range_count);
    }
    /* cuFile and the GPU's own reads go straight to each extent's memory. */
    bool joins = input->may_join && input->extents->files == NULL && !facts->is_pinned &&
                 facts->cufile == HR_CUFILE_NEVER && source->longest >= MIN_MEAN_JOINED_RANGE;
    return (joins ? cut_joining : cut_singly)(cutter, first, end, &limits);
}
