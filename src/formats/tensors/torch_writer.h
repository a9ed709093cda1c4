/*
 * What torch.save puts around its records. The caller's keep their order, and are followed by
 * those of "version", "byteorder" and ".data/serialization_id" that they lack. The file has no
 * metadata, so these keys of a save's are options:
 *
 *   named_after        the path after which the archive's folder is named; by default the save's
 *   storage_alignment  of each record's data; by default "64"
 *   compute_crc32      "0" leaves every CRC zero
 */
#ifndef HR_FORMATS_TENSORS_TORCH_WRITER_H
#define HR_FORMATS_TENSORS_TORCH_WRITER_H

#include "formats/tensors/zip_writer.h"
#include "headrace/tensors.h"

struct hr_torch_writer {
    struct hr_zip_writer zip; /* its first entries are the caller's records */
    bool wants_crcs;          /* if not, the frame is final from the start */
    bool makes_id;
    uint64_t names_hash;
};

/* Checks the contents, and writes the frame. Free the writer after a failure too. */
int hr_torch_writer_make(const char *path, const hr_contents *contents, struct hr_text *frame,
                         struct hr_torch_writer **writer);

/* Makes the frame final, once the CRCs of the caller's records have been set. */
void hr_torch_writer_seal(struct hr_torch_writer *writer, char *frame);

/* Ignores NULL. */
void hr_torch_writer_free(struct hr_torch_writer *writer);

#endif
