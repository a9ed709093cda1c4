/* The block codec of packed checkpoints: the host and the kernels, each against the other. */
#include <sys/mman.h>

#include "base/crc32.h"
#include "base/pages.h"
#include "codec/packed/kernels.h"
#include "codec/packed/packed.h"
#include "gpu/fence.h"
#include "support/gpu.h"
#include "support/patterns.h"

#define MARGIN 32
#define ROOM (HR_BLOCK_SIZE + (2 * MARGIN))
#define UNTOUCHED 0xA5

/* All that a kernel touches, as the host lays it out. Blocks start anywhere in the first margin. */
static struct image {
    struct hr_block_task task;
    struct hr_coded coded;
    char input[ROOM];
    char output[ROOM];
} image;

static struct memory gpu;
static struct hr_context *context;

/* They end at a page that nothing may touch. */
static char *input_end;
static char *output_end;

struct block {
    struct hr_block_task task;
    char plain[HR_BLOCK_SIZE];
    char coded[HR_BLOCK_SIZE];
};

static char *map_guarded(void)
{
    char *memory = mmap(NULL, HR_BLOCK_SIZE + hr_page_size(), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(memory + HR_BLOCK_SIZE, hr_page_size(), PROT_NONE), 0);
    return memory + HR_BLOCK_SIZE;
}

static int start(void **state)
{
    int rc = gpu_start(state);
    gpu = memory_create(PLAIN, sizeof image);
    struct hr_memory memory;
    assert_ok(hr_memory_identify(gpu.data, gpu.size, &memory));
    context = memory.context;
    assert_ok(hr_crc32_load());
    input_end = map_guarded();
    output_end = map_guarded();
    return rc;
}

static int stop(void **state)
{
    (void)state;
    memory_destroy(&gpu);
    return 0;
}

static uint64_t on_gpu(const void *member)
{
    return (uintptr_t)gpu.data + ((uintptr_t)member - (uintptr_t)&image);
}

static const struct hr_kernels *kernels_of(const struct hr_module *module)
{
    const char *obstacle;
    const struct hr_kernels *kernels = hr_module_load(module, context, &obstacle);
    assert_non_null(kernels);
    return kernels;
}

static int queue_measure(const void *kernels, CUstream stream)
{
    return hr_packed_queue_measure(kernels, on_gpu(&image.task), 1, stream);
}

static int queue_encode(const void *kernels, CUstream stream)
{
    return hr_packed_queue_encode(kernels, on_gpu(&image.task), 1, 0, stream);
}

static int queue_decode(const void *kernels, CUstream stream)
{
    struct hr_coded_batch batch = {
        .streams = &image.coded, .count = 1, .table = on_gpu(&image.coded)};
    return hr_packed_gpu_decoder.launch(kernels, &batch, stream);
}

/* Also checks that only the `size` bytes at `output` have been written. */
static void run(const struct hr_module *module, int (*queue)(const void *, CUstream),
                const char *output, size_t size)
{
    memset(image.output, UNTOUCHED, ROOM);
    memory_put(&gpu, (const char *)&image);
    struct hr_fence fence = {0};
    struct hr_stream_work work = {HR_STREAM_KERNELS, queue, kernels_of(module)};
    assert_ok(hr_fence_after_work(&fence, context, work));
    assert_ok(hr_fence_wait(&fence, 0, HR_NEVER));
    char *after = memory_snapshot(&gpu);
    memcpy(&image, after, sizeof image);
    free(after);
    size_t strays = 0;
    for (const char *at = image.output; at < image.output + ROOM; at++) {
        strays += (at < output || at >= output + size) && *at != (char)UNTOUCHED;
    }
    assert_int_equal(strays, 0);
}

static size_t random_skew(uint64_t *random)
{
    size_t to_aligned = (size_t)-offsetof(struct image, input) % 16;
    return random_below(random, 2) == 0 ? to_aligned : random_below(random, MARGIN);
}

/* Returns where the block is, in the image. */
static const char *encode_on_gpu(uint64_t *random, const struct block *block, bool measures)
{
    char *output = image.output + random_skew(random);
    image.task = block->task;
    image.task.source =
        on_gpu(memcpy(image.input + random_skew(random), block->plain, block->task.decoded_size));
    image.task.destination = on_gpu(output);
    if (measures) {
        image.task.size = image.task.checksum = 0;
        run(&hr_packed_coder, queue_measure, output, 0);
    }
    run(&hr_packed_coder, queue_encode, output, image.task.size);
    return output;
}

static bool encode_on_host(const struct block *block)
{
    struct hr_block_task task = block->task;
    task.source = (uintptr_t)memcpy(input_end - task.decoded_size, block->plain, task.decoded_size);
    task.destination = (uintptr_t)(output_end - task.size);
    return hr_packed_encode_measured(&task);
}

/* Both decoders must agree, and give the right bytes if they find no fault. */
static enum hr_fault decode(uint64_t *random, const struct block *block)
{
    const struct hr_block_task *task = &block->task;
    char *bytes = output_end - task->decoded_size;
    struct hr_coded coded = {(uintptr_t)memcpy(input_end - task->size, block->coded, task->size),
                             (uintptr_t)bytes,
                             task->size,
                             task->decoded_size,
                             task->checksum,
                             .fault = HR_FAULT_NONE};
    image.coded = coded;
    hr_packed_decode(&coded);
    char *output = image.output + random_skew(random);
    image.coded.source =
        on_gpu(memcpy(image.input + random_skew(random), block->coded, task->size));
    image.coded.destination = on_gpu(output);
    run(hr_packed_gpu_decoder.module, queue_decode, output, task->decoded_size);
    assert_int_equal(image.coded.fault, coded.fault);
    if (coded.fault == HR_FAULT_NONE) {
        assert_memory_equal(bytes, block->plain, task->decoded_size);
        assert_memory_equal(output, block->plain, task->decoded_size);
    }
    return coded.fault;
}

static void encode(struct block *block, uint32_t size, struct hr_element element)
{
    block->task = (struct hr_block_task){.source = (uintptr_t)block->plain,
                                         .destination = (uintptr_t)block->coded,
                                         .decoded_size = size,
                                         .element = element};
    hr_packed_encode(&block->task);
}

static void make_block(uint64_t *random, uint32_t size, struct block *block)
{
    struct hr_element element = {1 << random_below(random, 4), random_below(random, 2)};
    fill_with_pattern(random, block->plain, size, element.width);
    encode(block, size, element);
}

static void both_coders_write_the_same_bytes_and_both_decoders_restore_them(void **state)
{
    (void)state;
    static struct block block;
    uint64_t random = test_seed();
    int shrunk = 0;
    for (int round = 0; round < 300; round++) {
        uint64_t size = random_size(&random, HR_BLOCK_SIZE - 1);
        make_block(&random, round % 3 == 0 ? HR_BLOCK_SIZE - size : size + 1, &block);
        shrunk += block.task.size < block.task.decoded_size;
        const char *coded = encode_on_gpu(&random, &block, true);
        assert_int_equal(image.task.size, block.task.size);
        assert_int_equal(image.task.checksum, block.task.checksum);
        assert_false(image.task.has_changed);
        assert_memory_equal(coded, block.coded, block.task.size);
        assert_true(encode_on_host(&block));
        assert_memory_equal(output_end - block.task.size, block.coded, block.task.size);
        assert_int_equal(decode(&random, &block), HR_FAULT_NONE);
    }
    assert_in_range(shrunk, 100, 290);
}

static void weights_shrink_and_noise_stays_plain(void **state)
{
    (void)state;
    static struct block block;
    uint64_t random = test_seed();
    fill_with_weights(&random, block.plain, HR_BLOCK_SIZE, 2);
    encode(&block, HR_BLOCK_SIZE, (struct hr_element){2, 1});
    assert_in_range(100 * HR_BLOCK_SIZE / block.task.size, 147, 150);

    char *noise = random_bytes(HR_BLOCK_SIZE);
    memcpy(block.plain, noise, HR_BLOCK_SIZE);
    encode(&block, HR_BLOCK_SIZE, (struct hr_element){2, 1});
    assert_int_equal(block.task.size, HR_BLOCK_SIZE);
    assert_memory_equal(block.coded, noise, HR_BLOCK_SIZE);
    free(noise);

    memset(block.plain, 7, HR_BLOCK_SIZE);
    encode(&block, HR_BLOCK_SIZE, (struct hr_element){1, 0});
    assert_int_equal(block.task.size, HR_LEAST_CODED_BLOCK);
}

static void damage_gives_the_same_fault_on_both(void **state)
{
    (void)state;
    static struct block block;
    uint64_t random = test_seed();
    int counts[HR_FAULT_CHECKSUM + 1] = {0};
    for (int round = 0; round < 600; round++) {
        make_block(&random, round % 16 == 0 ? HR_BLOCK_SIZE : 100 + random_below(&random, 4000),
                   &block);
        uint32_t size = block.task.size;
        uint64_t places[] = {random_size(&random, size - 1), random_below(&random, size),
                             size - 1 - random_below(&random, 12)};
        if (round % 4 < 3) {
            block.coded[places[round % 4]] ^= (char)(1 << random_below(&random, 8));
        } else {
            block.task.size = round % 8 == 3 ? places[0] : hr_min(size + 1, HR_BLOCK_SIZE - 1);
        }
        counts[decode(&random, &block)]++;
    }
    /* Only the rotation of a block whose bits are all equal, or the like, changes nothing. */
    assert_in_range(counts[HR_FAULT_NONE], 0, 5);
    static const enum hr_fault met[] = {HR_FAULT_TRUNCATED, HR_FAULT_TRAILING, HR_FAULT_HEADER,
                                        HR_FAULT_TABLE,     HR_FAULT_DATA,     HR_FAULT_CHECKSUM};
    for (size_t i = 0; i < HR_COUNT_OF(met); i++) {
        assert_true(counts[met[i]] > 0);
    }
}

static void a_source_that_has_changed_since_it_was_measured_is_noticed(void **state)
{
    (void)state;
    static struct block block;
    uint64_t random = test_seed();
    for (int round = 0; round < 40; round++) {
        uint32_t size = 64 + random_size(&random, HR_BLOCK_SIZE - 64);
        make_block(&random, size, &block);
        if (round % 2 == 0) {
            fill_with_weights(&random, block.plain, size, 4);
        } else {
            block.plain[random_below(&random, size)] ^= 1;
        }
        assert_false(encode_on_host(&block));
        encode_on_gpu(&random, &block, false);
        assert_true(image.task.has_changed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(both_coders_write_the_same_bytes_and_both_decoders_restore_them),
        TEST(weights_shrink_and_noise_stays_plain),
        TEST(damage_gives_the_same_fault_on_both),
        TEST(a_source_that_has_changed_since_it_was_measured_is_noticed),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
