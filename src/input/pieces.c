#include "input/pieces.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"

int hr_access_start(struct hr_access *access)
{
    int rc = hr_override_new(access->call->options.override, &access->override);
    if (rc == 0) {
        rc = hr_override_new(access->override, &access->side_override);
    }
    return rc < 0 ? rc : hr_override_set(access->side_override, "require_gds", "false");
}

void hr_access_free(struct hr_access *access)
{
    hr_override_free(access->override);
    hr_override_free(access->side_override);
}

int hr_pieces_open(struct hr_pieces *pieces, const struct hr_access *access,
                   struct hr_origin *origin, int device, uint64_t start, uint64_t end,
                   size_t piece_size)
{
    end = origin->pipe != NULL ? end : hr_min(end, origin->size);
    start = hr_min(start, end);
    *pieces = (struct hr_pieces){
        access, origin, device, piece_size, start, end, .has_ended = start == end};
    bool is_on_the_side = device == HR_ON_THE_SIDE;
    return origin->file == NULL
               ? 0
               : hr_chunks_open(origin->file, piece_size, is_on_the_side ? HR_DEVICE_HOST : device,
                                start, end - start,
                                is_on_the_side ? access->side_override : access->override,
                                &pieces->chunks);
}

static int next_of_file(struct hr_pieces *pieces, void *stream, struct hr_bytes *piece,
                        hr_report *report)
{
    hr_buffer_free(pieces->chunk);
    pieces->chunk = NULL;
    int rc = HR_PENDING;
    while (rc == HR_PENDING && (rc = hr_call_check(pieces->access->call)) == 0) {
        rc = hr_chunks_next(pieces->chunks, stream, (double)HR_PROGRESS_INTERVAL / HR_SECOND,
                            &pieces->chunk, report);
    }
    if (rc != 0) {
        return rc < 0 ? rc : hr_fail(HR_ERROR_SYSTEM, ENODATA, "the file was shortened");
    }
    *piece = (struct hr_bytes){hr_buffer_data(pieces->chunk), report->nbytes};
    return 0;
}

static int next_of_memory(struct hr_pieces *pieces, size_t size, struct hr_bytes *piece)
{
    *piece = (struct hr_bytes){pieces->origin->data + pieces->offset, size};
    int rc = hr_call_check(pieces->access->call);
    if (rc < 0 || !pieces->origin->is_on_gpu || pieces->device >= 0) {
        return rc;
    }
    rc = hr_block_reserve(&pieces->copy, HR_DEVICE_HOST, size);
    if (rc == 0) {
        rc = hr_copy(pieces->copy.data, piece->data, size);
        piece->data = pieces->copy.data;
    }
    return rc;
}

int hr_pieces_next(struct hr_pieces *pieces, void *stream, struct hr_bytes *piece)
{
    struct hr_origin *origin = pieces->origin;
    struct hr_call *call = pieces->access->call;
    *piece = (struct hr_bytes){(const uint8_t *)"", 0};
    if (pieces->has_ended) {
        return 0;
    }
    hr_report report = HR_REPORT_INIT;
    size_t most = hr_min(pieces->piece_size, pieces->end - pieces->offset);
    int rc = origin->file != NULL   ? next_of_file(pieces, stream, piece, &report)
             : origin->pipe != NULL ? hr_pipe_at(origin->pipe, call, pieces->offset, most, piece)
                                    : next_of_memory(pieces, most, piece);
    if (rc < 0) {
        return rc;
    }
    pieces->offset += piece->size;
    pieces->has_ended = pieces->offset == pieces->end || piece->size == 0;
    if (pieces->device != HR_ON_THE_SIDE) {
        report.nbytes = piece->size;
        hr_tally_add_report(&call->tally, &report);
        if (origin->file == NULL) {
            hr_tally_remark(&call->tally, "Bytes from a pipe or from memory take no route.");
        }
    }
    return 0;
}

void hr_pieces_close(struct hr_pieces *pieces)
{
    if (pieces->chunks != NULL) {
        /* Cancelling the reads ahead would replace the error that may be on its way up. */
        struct hr_saved_error error;
        hr_error_save(&error);
        hr_chunks_close(pieces->chunks);
        hr_buffer_free(pieces->chunk);
        hr_error_restore(&error);
    }
    hr_block_free(&pieces->copy);
    *pieces = (struct hr_pieces){0};
}
