/* LZ4's blocks, bare or in Hadoop's frames, through liblz4. */
#include <lz4.h>

#include "codec/hadoop.h"
#include "codec/host/libraries.h"

#define FUNCTIONS(X) X(LZ4_decompress_safe) X(LZ4_decompress_safe_partial)

struct functions {
    FUNCTIONS(HR_FUNCTION_MEMBER)
};

static struct hr_library library = {"liblz4.so.1", "liblz4-1", {FUNCTIONS(HR_FUNCTION_NAME)}, NULL};

int hr_lz4_load(void)
{
    return hr_library_load(&library);
}

/* It writes from `*position` on, and moves that past the block's bytes. */
static enum hr_fault decode_block(const struct hr_coded *stream, uint32_t start, uint32_t size,
                                  uint32_t *position)
{
    const struct functions *lz4 = library.functions;
    const char *source = (const char *)(stream->source + start);
    char *destination = (char *)(stream->destination + *position);
    int room = (int)(stream->decoded_size - *position);
    int length = size > 0 ? lz4->LZ4_decompress_safe(source, destination, (int)size, room) : 0;
    if (length >= 0) {
        *position += (uint32_t)length;
        return HR_FAULT_NONE;
    }
    /* The library has one error for everything, and a wrong size is the likeliest mistake. */
    length = lz4->LZ4_decompress_safe_partial(source, destination, (int)size, room, room);
    return length == room ? HR_FAULT_TOO_LONG : HR_FAULT_DATA;
}

void hr_lz4_decode(struct hr_coded *stream)
{
    uint32_t position = 0;
    enum hr_fault fault = decode_block(stream, 0, stream->size, &position);
    hr_conclude_stream(stream, fault, position);
}

void hr_hadoop_lz4_decode(struct hr_coded *stream)
{
    struct hr_hadoop_walk walk = {.data = (const uint8_t *)stream->source, .size = stream->size};
    while (hr_next_hadoop_block(&walk)) {
        walk.fault =
            decode_block(stream, walk.at - walk.block_size, walk.block_size, &walk.position);
    }
    if (hr_may_be_bare_lz4(&walk)) {
        hr_lz4_decode(stream);
    } else {
        hr_conclude_stream(stream, walk.fault, walk.position);
    }
}
