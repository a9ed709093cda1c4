#include "formats/tensors/torch_writer.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/crc32.h"
#include "base/error.h"
#include "formats/tensors/format.h"
#include "formats/tensors/torch_id.h"

#define USUAL_ALIGNMENT 64
#define MAX_ADDITIONS 2

#define ID_NAME ".data/serialization_id"
#define ID_SIZE 40

static int take_alignment(struct hr_torch_writer *writer, const char *value)
{
    bool is_number = strspn(value, "0123456789") == strlen(value);
    writer->zip.alignment = is_number ? strtoull(value, NULL, 10) : 0;
    return writer->zip.alignment > 0 && writer->zip.alignment <= HR_ZIP_WRITER_MAX_ALIGNMENT
               ? 0
               : hr_fail_argument("storage_alignment must be from 1 to %d, not '%.40s'",
                                  HR_ZIP_WRITER_MAX_ALIGNMENT, value);
}

static int take_option(struct hr_torch_writer *writer, hr_metadata option, const char **path)
{
    if (option.key == NULL || option.value == NULL) {
        return hr_fail_argument("a key or a value of the metadata is NULL");
    }
    if (strcmp(option.key, "named_after") == 0) {
        *path = option.value;
        return 0;
    }
    if (strcmp(option.key, "storage_alignment") == 0) {
        return take_alignment(writer, option.value);
    }
    if (strcmp(option.key, "compute_crc32") == 0) {
        writer->wants_crcs = strcmp(option.value, "0") != 0;
        return !writer->wants_crcs || strcmp(option.value, "1") == 0
                   ? 0
                   : hr_fail_argument("compute_crc32 must be 0 or 1, not '%.40s'", option.value);
    }
    return hr_fail_argument("a .pt file holds no metadata, and '%.100s' is not one of its options: "
                            "named_after, storage_alignment and compute_crc32",
                            option.key);
}

/* The file's name less its last suffix. PyTorch has a fixed one if the path is not all ASCII. */
static void name_folder(const char *path, char folder[NAME_MAX + 1])
{
    const char *start = path;
    bool is_ascii = true;
    for (const char *at = path; *at != '\0'; at++) {
        start = *at == '/' || *at == '\\' ? at + 1 : start;
        is_ascii &= (unsigned char)*at < 0x80;
    }
    const char *dot = strrchr(start, '.');
    size_t length = dot != NULL ? (size_t)(dot - start) : strlen(start);
    if (!is_ascii || length == 0 || length > NAME_MAX) {
        start = "archive";
        length = strlen(start);
    }
    snprintf(folder, NAME_MAX + 1, "%.*s", (int)length, start);
}

static int check_record(const hr_tensor *record, size_t index)
{
    const char *name = record->name;
    if (name == NULL || *name == '\0' || hr_ends_with(name, "/") ||
        !hr_utf8_is_valid(name, false)) {
        return hr_fail_argument("the name of record %zu is empty, a folder's, or not UTF-8", index);
    }
    return record->dtype == HR_DTYPE_U8 && record->rank == 1 && record->flags == 0
               ? 0
               : hr_fail_argument("record '%.200s' is not a flat U8 tensor", name);
}

static bool has_record(const hr_contents *contents, const char *name)
{
    for (size_t i = 0; i < contents->count; i++) {
        if (strcmp(contents->tensors[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* The small records that PyTorch adds if they are missing, before the id. */
struct additions {
    size_t count;
    const char *names[MAX_ADDITIONS];
    const char *texts[MAX_ADDITIONS];
};

static struct additions find_additions(const hr_contents *contents)
{
    struct additions added = {0};
    if (!has_record(contents, "version") && !has_record(contents, ".data/version")) {
        added.names[added.count] = "version";
        added.texts[added.count++] = "3\n";
    }
    if (!has_record(contents, "byteorder")) {
        added.names[added.count] = "byteorder";
        added.texts[added.count++] = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? "big" : "little";
    }
    return added;
}

/* Also fails for a name that is given twice. */
static int hash_names(struct hr_torch_writer *writer, const hr_contents *contents,
                      const struct additions *added)
{
    size_t count = contents->count + added->count;
    const char **names = (const char **)calloc(count + 1, sizeof *names);
    if (names == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        names[i] =
            i < contents->count ? contents->tensors[i].name : added->names[i - contents->count];
    }
    int rc = hr_torch_id_of_names(names, count, &writer->names_hash);
    rc = rc < 0 ? rc : hr_check_distinct(names, count, "record");
    free((void *)names);
    return rc;
}

/* For an entry whose data is in the frame. */
static void hash_own_entry(struct hr_torch_writer *writer, char *frame, size_t index)
{
    const struct hr_written_entry *entry = hr_zip_writer_entry(&writer->zip, index);
    if (writer->wants_crcs) {
        const char *data = frame + entry->descriptor_at - entry->size;
        hr_zip_writer_set_crc(&writer->zip, frame, index, hr_crc32(data, entry->size));
    }
}

static int write_frame(struct hr_torch_writer *writer, const hr_contents *contents,
                       const struct additions *added, const char *folder, struct hr_text *frame)
{
    struct hr_zip_writer *zip = &writer->zip;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < contents->count; i++) {
        const hr_tensor *record = &contents->tensors[i];
        rc = hr_zip_writer_add(zip, frame, folder, record->name, NULL, record->nbytes);
    }
    for (size_t i = 0; rc == 0 && i < added->count; i++) {
        const char *text = added->texts[i];
        rc = hr_zip_writer_add(zip, frame, folder, added->names[i], text, strlen(text));
    }
    writer->makes_id = !has_record(contents, ID_NAME);
    if (rc == 0 && writer->makes_id) {
        rc = hr_zip_writer_add(zip, frame, folder, ID_NAME, (char[ID_SIZE]){0}, ID_SIZE);
    }
    rc = rc < 0 ? rc : hr_zip_writer_finish(zip, frame);
    for (size_t i = 0; rc == 0 && i < added->count; i++) {
        hash_own_entry(writer, frame->data, contents->count + i);
    }
    return rc;
}

int hr_torch_writer_make(const char *path, const hr_contents *contents, struct hr_text *frame,
                         struct hr_torch_writer **made)
{
    struct hr_torch_writer *writer = *made = malloc(sizeof *writer);
    if (writer == NULL) {
        return hr_fail_no_memory();
    }
    *writer = (struct hr_torch_writer){.zip.alignment = USUAL_ALIGNMENT, .wants_crcs = true};
    int rc = contents->max_shard_size == 0 ? 0 : hr_fail_argument("a .pt file has no shards");
    for (size_t i = 0; rc == 0 && i < contents->metadata_count; i++) {
        rc = take_option(writer, contents->metadata[i], &path);
    }
    for (size_t i = 0; rc == 0 && i < contents->count; i++) {
        rc = check_record(&contents->tensors[i], i);
    }
    if (rc != 0) {
        return rc;
    }
    struct additions added = find_additions(contents);
    rc = hash_names(writer, contents, &added);
    rc = rc == 0 && writer->wants_crcs ? hr_crc32_load() : rc;
    char folder[NAME_MAX + 1];
    name_folder(path, folder);
    rc = rc != 0 ? rc : write_frame(writer, contents, &added, folder, frame);
    /* If any record has data, this is done again with its CRC. */
    if (rc == 0) {
        hr_torch_writer_seal(writer, frame->data);
    }
    return rc;
}

void hr_torch_writer_seal(struct hr_torch_writer *writer, char *frame)
{
    if (!writer->makes_id) {
        return;
    }
    size_t last = writer->zip.entries.count - 1;
    uint64_t crcs_hash = 0;
    for (size_t i = 0; i < last; i++) {
        const struct hr_written_entry *entry = hr_zip_writer_entry(&writer->zip, i);
        crcs_hash = entry->size > 0 ? hr_torch_id_mix(crcs_hash, entry->crc) : crcs_hash;
    }
    char id[ID_SIZE + 1];
    snprintf(id, sizeof id, "%020" PRIu64 "%020" PRIu64, writer->names_hash, crcs_hash);
    memcpy(frame + hr_zip_writer_entry(&writer->zip, last)->descriptor_at - ID_SIZE, id, ID_SIZE);
    hash_own_entry(writer, frame, last);
}

void hr_torch_writer_free(struct hr_torch_writer *writer)
{
    if (writer != NULL) {
        free(writer->zip.entries.items);
    }
    free(writer);
}
