#include "plan/plan.h"
#include "support/files.h"

#define PAGE 4096
#define MAX_EXTENTS 3

/* The cache is the number of bytes at the file's start that are cached. */
static enum hr_residency cached_prefix(void *source, uint64_t offset, uint64_t length)
{
    return offset + (length / 2) < *(uint64_t *)source ? HR_RESIDENCY_CACHED : HR_RESIDENCY_COLD;
}

struct scenario {
    struct hr_settings settings;
    uint64_t cached;
    struct hr_range items[MAX_EXTENTS];
    struct hr_source sources[MAX_EXTENTS]; /* one for each extent */
    struct hr_extents extents;
    struct hr_plan_input input;
};

/* Changes a source's one extent, which for a read ends with its file. */
static void set_extent(struct scenario *scenario, size_t index, struct hr_range range)
{
    struct hr_source *source = &scenario->sources[index];
    *source = (struct hr_source){.first = index, .count = 1, .facts = scenario->sources[0].facts};
    scenario->items[index] = range;
    hr_source_include(source, range);
    scenario->extents.count = scenario->extents.source_count = index + 1;
    if (scenario->input.direction == HR_READ) {
        hr_extents_clip(&scenario->extents, source);
    }
}

static void start_scenario(struct scenario *scenario, enum hr_direction direction, uint64_t size)
{
    /* The planner never looks at the memory, so any address will do. */
    *scenario = (struct scenario){
        .sources = {{.facts = {.size = size,
                               .working_set = size,
                               .available_memory = 64 * HR_GIB,
                               .direct_alignment = PAGE,
                               .residency = cached_prefix,
                               .cache = &scenario->cached}}},
        .extents = {.buffer = (char *)(uintptr_t)HR_TIB,
                    .memory.kind = HR_MEMORY_GPU,
                    .items = scenario->items,
                    .sources = scenario->sources},
        .input = {.direction = direction,
                  .settings = &scenario->settings,
                  .extents = &scenario->extents,
                  .slot_size = 4 * HR_MIB,
                  .page_size = PAGE,
                  .threads = 16},
    };
    set_extent(scenario, 0, (struct hr_range){0, size, 0});
}

static void randomise(struct scenario *scenario, uint64_t *random)
{
    uint64_t base = random_below(random, 2) * 5 * HR_GIB;
    start_scenario(scenario, random_below(random, 2), base + random_size(random, 80 * HR_MIB));
    scenario->settings.cache = random_below(random, 3);
    scenario->settings.task_size =
        random_below(random, 2) * (PAGE + random_size(random, 9 * HR_MIB));
    scenario->cached = base + random_size(random, 80 * HR_MIB);
    scenario->sources[0].facts.available_memory = random_below(random, 2) * 64 * HR_GIB;
    scenario->sources[0].facts.direct_alignment =
        random_below(random, 6) > 0 ? PAGE << random_below(random, 5) : 0;
    scenario->extents.memory.kind = random_below(random, 2) ? HR_MEMORY_GPU : HR_MEMORY_PAGEABLE;
    scenario->input.slot_size = (64 * HR_KIB) << random_below(random, 7);
    scenario->input.threads = 1 + (unsigned)random_below(random, 32);
    size_t count = 1 + random_below(random, MAX_EXTENTS);
    for (size_t i = 0; i < count; i++) {
        set_extent(scenario, i,
                   (struct hr_range){base + random_size(random, 40 * HR_MIB),
                                     random_size(random, 60 * HR_MIB), random_size(random, 8192)});
    }
}

static void check_chunk(struct scenario *scenario, const struct hr_chunk *chunk)
{
    const struct hr_plan_input *input = &scenario->input;
    uint64_t alignment = scenario->sources[0].facts.direct_alignment;
    bool may_be_direct =
        alignment != 0 && hr_plan_wants_direct(input->direction, input->settings,
                                               &chunk->source->facts, chunk->source->total);
    bool whole_blocks = may_be_direct && (chunk->offset | chunk->length) % alignment == 0;
    bool is_cold =
        cached_prefix(&scenario->cached, chunk->offset, chunk->length) == HR_RESIDENCY_COLD;
    bool direct = may_be_direct && (input->direction == HR_READ ? is_cold : whole_blocks);
    assert_int_equal(chunk->route, direct ? HR_ROUTE_ODIRECT : HR_ROUTE_BUFFERED);
    assert_in_range(chunk->piece_size, 1, chunk->length);
    assert_true(chunk->piece_size == chunk->length || (input->direction == HR_READ && !direct));
    if (scenario->settings.task_size != HR_AUTO) {
        assert_true(chunk->length <= hr_max(scenario->settings.task_size, alignment));
    }
    bool can_be_in_place = input->extents->memory.kind != HR_MEMORY_GPU &&
                           (!direct || (whole_blocks && (uintptr_t)chunk->address % PAGE == 0));
    assert_int_equal(chunk->staged, !can_be_in_place);
    uint64_t widening = direct ? alignment : 1;
    uint64_t span = hr_align_up(chunk->offset + chunk->length, widening) -
                    hr_align_down(chunk->offset, widening);
    assert_true(!chunk->staged || span <= input->slot_size);
}

static void chunks_cover_each_extent_exactly_and_obey_their_routes_rules(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < 5000; round++) {
        struct scenario scenario;
        struct hr_plan plan;
        randomise(&scenario, &random);
        assert_ok(hr_plan_make(&scenario.input, &plan));
        size_t next = 0;
        for (size_t i = 0; i < scenario.extents.count; i++) {
            const struct hr_range *extent = &scenario.items[i];
            uint64_t at = extent->offset;
            for (; next < plan.chunk_count && plan.chunks[next].source == &scenario.sources[i];
                 next++) {
                assert_int_equal(plan.chunks[next].offset, at);
                assert_ptr_equal(plan.chunks[next].address, scenario.extents.buffer +
                                                                extent->position +
                                                                (at - extent->offset));
                check_chunk(&scenario, &plan.chunks[next]);
                at += plan.chunks[next].length;
            }
            uint64_t limit =
                scenario.input.direction == HR_READ ? scenario.sources[0].facts.size : UINT64_MAX;
            assert_int_equal(
                at, hr_max(extent->offset, hr_min(extent->offset + extent->length, limit)));
        }
        assert_int_equal(next, plan.chunk_count);
        assert_int_equal(plan.reasons != 0, plan.chunk_count > 0);
        assert_in_range(plan.workers, 1, scenario.input.threads);
        assert_in_range(plan.batch, 1, HR_MAX_BATCH);
        hr_plan_free(&plan);
    }
}

static uint64_t bytes_on(const struct scenario *scenario, hr_route route)
{
    struct hr_plan plan;
    assert_ok(hr_plan_make(&scenario->input, &plan));
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan.chunk_count; i++) {
        bytes += plan.chunks[i].route == route ? plan.chunks[i].length : 0;
    }
    hr_plan_free(&plan);
    return bytes;
}

static void auto_keeps_a_file_that_takes_up_to_half_the_memory(void **state)
{
    (void)state;
    struct scenario scenario;
    start_scenario(&scenario, HR_READ, 32 * HR_GIB);
    assert_int_equal(bytes_on(&scenario, HR_ROUTE_ODIRECT), 0);
    scenario.sources[0].facts.working_set++;
    assert_int_equal(bytes_on(&scenario, HR_ROUTE_ODIRECT), 32 * HR_GIB);
    scenario.settings.cache = HR_CACHE_KEEP;
    assert_int_equal(bytes_on(&scenario, HR_ROUTE_ODIRECT), 0);
}

static void only_the_partial_blocks_of_a_large_write_are_buffered(void **state)
{
    (void)state;
    struct scenario scenario;
    start_scenario(&scenario, HR_WRITE, 8 * HR_MIB);
    set_extent(&scenario, 0, (struct hr_range){100, 8 * HR_MIB, 0});
    assert_int_equal(bytes_on(&scenario, HR_ROUTE_BUFFERED), PAGE);
    set_extent(&scenario, 0, (struct hr_range){100, HR_MIB, 0});
    assert_int_equal(bytes_on(&scenario, HR_ROUTE_BUFFERED), HR_MIB);
}

static void threads_share_cached_chunks_but_not_cold_ones(void **state)
{
    (void)state;
    struct scenario scenario;
    struct hr_plan plan;
    start_scenario(&scenario, HR_READ, HR_GIB);
    assert_ok(hr_plan_make(&scenario.input, &plan));
    assert_int_equal(plan.chunk_count, 256);
    assert_int_equal(plan.piece_count, 256);
    hr_plan_free(&plan);

    scenario.cached = HR_GIB;
    assert_ok(hr_plan_make(&scenario.input, &plan));
    assert_int_equal(plan.chunk_count, 256);
    assert_int_equal(plan.piece_count, 4096);
    hr_plan_free(&plan);
}

static void a_host_read_with_a_cold_tail_keeps_large_chunks(void **state)
{
    (void)state;
    struct scenario scenario;
    struct hr_plan plan;
    start_scenario(&scenario, HR_READ, HR_GIB);
    scenario.extents.memory.kind = HR_MEMORY_PAGEABLE;
    scenario.cached = 100 * HR_MIB;
    assert_ok(hr_plan_make(&scenario.input, &plan));
    assert_true(plan.chunks[plan.chunk_count - 1].length >= 4 * HR_MIB);
    hr_plan_free(&plan);
}

static enum hr_residency unknown(void *source, uint64_t offset, uint64_t length)
{
    (void)source, (void)offset, (void)length;
    return HR_RESIDENCY_UNKNOWN;
}

static void data_that_may_be_cold_is_not_read_in_pieces(void **state)
{
    (void)state;
    struct scenario scenario;
    struct hr_plan plan;
    start_scenario(&scenario, HR_READ, 16 * HR_MIB);
    scenario.sources[0].facts.residency = unknown;
    assert_ok(hr_plan_make(&scenario.input, &plan));
    assert_int_equal(plan.piece_count, 16);
    assert_int_equal(plan.workers, 16);
    hr_plan_free(&plan);
}

static void only_long_reads_and_those_of_a_files_end_let_the_kernel_read_far_ahead(void **state)
{
    (void)state;
    static const struct {
        uint64_t offset, length;
        bool is_long;
    } reads[] = {{0, 8, false}, {100, 32, true}, {1016, 8, true}};
    for (size_t i = 0; i < HR_COUNT_OF(reads); i++) {
        struct scenario scenario;
        struct hr_plan plan;
        start_scenario(&scenario, HR_READ, HR_GIB);
        set_extent(&scenario, 0,
                   (struct hr_range){reads[i].offset * HR_MIB, reads[i].length * HR_MIB, 0});
        assert_ok(hr_plan_make(&scenario.input, &plan));
        for (size_t j = 0; j < plan.chunk_count; j++) {
            assert_int_equal(plan.chunks[j].is_in_long_read, reads[i].is_long);
        }
        hr_plan_free(&plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(chunks_cover_each_extent_exactly_and_obey_their_routes_rules),
        TEST(auto_keeps_a_file_that_takes_up_to_half_the_memory),
        TEST(only_the_partial_blocks_of_a_large_write_are_buffered),
        TEST(threads_share_cached_chunks_but_not_cold_ones),
        TEST(a_host_read_with_a_cold_tail_keeps_large_chunks),
        TEST(data_that_may_be_cold_is_not_read_in_pieces),
        TEST(only_long_reads_and_those_of_a_files_end_let_the_kernel_read_far_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
