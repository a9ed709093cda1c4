/* Deflate, bare or in the wrappers of zlib and gzip. A block of threads decodes each stream. */
#include "codec/gpu/crc32.cuh"
#include "codec/gpu/deflate_blocks.cuh"

#define METHOD_DEFLATE 8
#define ADLER_MODULUS 65521

#define ZLIB_DICTIONARY 0x20

#define GZIP_MAGIC 0x8B1F
#define GZIP_HEADER_SIZE 10
#define GZIP_HEADER_CRC 0x02
#define GZIP_EXTRA 0x04
#define GZIP_NAME 0x08
#define GZIP_COMMENT 0x10
#define GZIP_RESERVED 0xE0

/* Every thread reads all of a name or a comment, so a longer one is left to the host. */
#define LONGEST_TEXT 4096

union room {
    struct inflate_room inflate;
    struct hr_crc_tables crc;
};

HR_INLINE uint32_t block_adler32(const uint8_t *bytes, uint32_t size)
{
    uint64_t sum = 0;
    uint64_t weighted = 0;
    for (uint32_t i = threadIdx.x; i < size; i += HR_DECODE_THREADS) {
        sum += bytes[i];
        weighted += (uint64_t)bytes[i] * (size - i);
    }
    uint64_t totals;
    hr_block_sum(sum % ADLER_MODULUS | weighted % ADLER_MODULUS << 32, HR_DECODE_THREADS, &totals);
    return ((1 + (uint32_t)totals) % ADLER_MODULUS) |
           ((size + (uint32_t)(totals >> 32)) % ADLER_MODULUS) << 16;
}

HR_INLINE enum hr_fault read_zlib_header(struct inflater *state)
{
    uint32_t method = hr_byte(state->in, 0);
    uint32_t flags = hr_byte(state->in, 1);
    if (!take_bits(state, 16)) {
        return HR_FAULT_TRUNCATED;
    }
    if (method % 16 != METHOD_DEFLATE || method >= 0x80 || (method << 8 | flags) % 31 != 0) {
        return HR_FAULT_HEADER;
    }
    return (flags & ZLIB_DICTIONARY) != 0 ? HR_FAULT_DICTIONARY : HR_FAULT_NONE;
}

HR_INLINE enum hr_fault check_zlib_trailer(struct inflater *state)
{
    uint32_t stored = __byte_perm(hr_number(state->in, state->at, 4), 0, 0x0123);
    if (!take_bits(state, 32)) {
        return HR_FAULT_TRUNCATED;
    }
    return block_adler32(state->out, state->position) == stored ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

HR_INLINE bool skip_text(struct inflater *state)
{
    uint32_t limit = state->at + LONGEST_TEXT;
    while (state->at < limit && hr_byte(state->in, state->at) != 0) {
        state->at++;
    }
    return state->at++ < limit;
}

HR_INLINE enum hr_fault read_gzip_header(struct inflater *state)
{
    struct hr_bytes in = state->in;
    uint32_t start = state->at;
    uint32_t flags = hr_byte(in, start + 3);
    if (hr_number(in, start, 2) != GZIP_MAGIC) {
        return start > 0 ? HR_FAULT_TRAILING : HR_FAULT_HEADER;
    }
    if (!take_bits(state, 8 * GZIP_HEADER_SIZE)) {
        return HR_FAULT_TRUNCATED;
    }
    if (in.data[start + 2] != METHOD_DEFLATE || (flags & GZIP_RESERVED) != 0) {
        return HR_FAULT_HEADER;
    }
    state->at += (flags & GZIP_EXTRA) != 0 ? 2 + hr_number(in, state->at, 2) : 0;
    if (((flags & GZIP_NAME) != 0 && !skip_text(state)) ||
        ((flags & GZIP_COMMENT) != 0 && !skip_text(state))) {
        return HR_FAULT_DECLINED;
    }
    uint32_t end = state->at;
    if (!take_bits(state, (flags & GZIP_HEADER_CRC) != 0 ? 16 : 0)) {
        return HR_FAULT_TRUNCATED;
    }
    if ((flags & GZIP_HEADER_CRC) == 0) {
        return HR_FAULT_NONE;
    }
    uint32_t crc = ~hr_crc_add_bytes(UINT32_MAX, in.data + start, end - start);
    return (crc & 0xFFFF) == hr_number(in, end, 2) ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

HR_INLINE enum hr_fault check_gzip_trailer(struct hr_crc_tables *tables, struct inflater *state)
{
    uint32_t size = state->position - state->floor;
    uint32_t at = state->at;
    if (!take_bits(state, 64)) {
        return HR_FAULT_TRUNCATED;
    }
    bool is_right =
        hr_block_crc32(state->out + state->floor, size, tables) == hr_number(state->in, at, 4) &&
        size == hr_number(state->in, at + 4, 4);
    return is_right ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

/* Tapes and some writers pad the last member with zeros. */
HR_INLINE void skip_padding(struct inflater *state)
{
    bool has_more = false;
    for (uint32_t at = state->at + threadIdx.x;
         at < state->in.size && !has_more && state->in.data[state->at] == 0;
         at += HR_DECODE_THREADS) {
        has_more = state->in.data[at] != 0;
    }
    if (!__syncthreads_or(has_more) && hr_byte(state->in, state->at) == 0) {
        state->at = state->in.size;
    }
}

HR_INLINE enum hr_fault decode_member(union room *room, struct inflater *state, uint32_t codec)
{
    enum hr_fault fault = codec == HR_CODEC_GZIP   ? read_gzip_header(state)
                          : codec == HR_CODEC_ZLIB ? read_zlib_header(state)
                                                   : HR_FAULT_NONE;
    fault = fault != HR_FAULT_NONE ? fault : inflate(&room->inflate, state);
    if (fault != HR_FAULT_NONE || codec == HR_CODEC_DEFLATE) {
        return fault;
    }
    if (codec == HR_CODEC_ZLIB) {
        return check_zlib_trailer(state);
    }
    fault = check_gzip_trailer(&room->crc, state);
    skip_padding(state);
    return fault;
}

HR_KERNEL(hr_decode_deflate, HR_DECODE_THREADS, 4, struct hr_stream_job, job)
{
    __shared__ union room room;
    struct hr_coded *coded = hr_coded_at(job.table, blockIdx.x);
    uint8_t *out = (uint8_t *)hr_reach(coded->destination, coded->decoded_size);
    struct inflater state = {hr_source_of(coded), out, coded->decoded_size, 0, 0, 0, 0,
                             FIRST_SEGMENT,       0};
    enum hr_fault fault = HR_FAULT_NONE;
    while (fault == HR_FAULT_NONE && state.at < state.in.size) {
        fault = state.at == 0 || job.codec == HR_CODEC_GZIP
                    ? decode_member(&room, &state, job.codec)
                    : HR_FAULT_TRAILING;
    }
    hr_conclude_together(coded, fault, state.position);
}
