#include "formats/csv/source.h"

#include "base/arith.h"
#include "base/error.h"

int hr_csv_source_open(struct hr_csv_source *source, const struct hr_csv_text *text,
                       struct hr_csv_engine *engine, uint64_t start, uint64_t end,
                       size_t batch_bytes)
{
    *source = (struct hr_csv_source){.engine = engine,
                                     .text = source->text,
                                     .spare = source->spare,
                                     .position = start,
                                     .batch_bytes = batch_bytes};
    int rc = hr_csv_feed_open(&source->feed, text, engine->device, start, end, batch_bytes);
    hr_chunks *chunks = hr_csv_is_plain(text) ? source->feed.pieces.chunks : NULL;
    return rc < 0 || chunks == NULL ? rc : hr_chunks_read_ahead(chunks, engine->stream);
}

void hr_csv_source_skip_to(struct hr_csv_source *source, uint64_t data_start)
{
    source->to_skip = data_start - hr_min(data_start, source->position);
    source->position += source->to_skip;
}

/* Moves what is left after `used` to the front, with room for `more` after it. */
static int make_room(struct hr_csv_source *source, uint32_t used, size_t more)
{
    struct hr_csv_engine *engine = source->engine;
    uint32_t kept = source->size - used;
    size_t needed = kept + more + HR_CSV_ENDING_SIZE;
    if (used == 0 && needed <= source->text.size) {
        return 0;
    }
    /* A batch that is gathered from many pieces would otherwise move for each. */
    needed = used == 0 && needed > source->spare.size ? hr_max(needed, 2ULL * kept) : needed;
    /* A copy out of the spare may still be queued. */
    int rc = needed > source->spare.size ? hr_csv_engine_wait(engine) : 0;
    if (rc == 0) {
        rc = hr_block_reserve(&source->spare, engine->device, needed);
    }
    if (rc == 0 && kept > 0) {
        rc = hr_csv_engine_copy(engine, source->spare.data, source->text.data + used, kept);
    }
    struct hr_block filled = source->spare;
    source->spare = source->text;
    source->text = filled;
    source->size = kept;
    source->position += used;
    return rc;
}

static int add_piece(struct hr_csv_source *source, uint32_t used)
{
    struct hr_csv_engine *engine = source->engine;
    struct hr_cursor piece = {0};
    int rc = hr_csv_feed_next(&source->feed, engine->stream, &piece);
    if (rc < 0) {
        return rc;
    }
    size_t skipped = hr_min(source->to_skip, (uint64_t)(piece.end - piece.at));
    size_t size = (size_t)(piece.end - piece.at) - skipped;
    source->to_skip -= skipped;
    rc = make_room(source, used, size);
    if (rc == 0 && size > 0) {
        uint8_t *to = source->text.data + source->size;
        rc = hr_csv_is_plain(source->feed.text)
                 ? hr_csv_engine_copy(engine, to, piece.at + skipped, size)
                 : hr_csv_engine_transfer(engine, to, piece.at + skipped, size);
        source->size += (uint32_t)size;
    }
    source->is_last = source->feed.has_ended;
    return rc;
}

int hr_csv_source_advance(struct hr_csv_source *source, uint32_t used)
{
    /* A row that outgrows batch after batch would otherwise be scanned once for each. */
    uint64_t least = used == 0 ? hr_min(2ULL * source->size, HR_CSV_MAX_ROW_BYTES) : 0;
    if (!hr_csv_is_plain(source->feed.text)) {
        least = hr_max(least, source->size - used + hr_divide_up(source->batch_bytes, 2));
    }
    int rc = add_piece(source, used);
    while (rc == 0 && !source->is_last && source->size < least) {
        rc = add_piece(source, 0);
    }
    /* After every batch, so that no word that a parser loads is uninitialised. */
    if (rc == 0) {
        rc = hr_csv_engine_end_text(source->engine, source->text.data + source->size);
        source->size += source->is_last;
    }
    return rc;
}

int hr_csv_source_drop_end_mark(struct hr_csv_source *source)
{
    uint8_t *last = source->text.data + source->size - 2;
    uint8_t byte = 0;
    int rc = hr_csv_engine_transfer(source->engine, &byte, last, 1);
    if (rc < 0 || byte != HR_END_OF_FILE_MARK) {
        return rc;
    }
    source->size--;
    return hr_csv_engine_end_text(source->engine, last);
}

void hr_csv_source_stop(struct hr_csv_source *source)
{
    if (source->engine != NULL) {
        struct hr_saved_error error;
        hr_error_save(&error);
        hr_csv_engine_wait(source->engine);
        hr_error_restore(&error);
    }
    hr_csv_feed_close(&source->feed);
    *source = (struct hr_csv_source){.text = source->text, .spare = source->spare};
}

void hr_csv_source_close(struct hr_csv_source *source)
{
    hr_csv_source_stop(source);
    hr_block_free(&source->text);
    hr_block_free(&source->spare);
}
