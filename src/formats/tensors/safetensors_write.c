#include <endian.h>
#include <string.h>

#include "base/arith.h"
#include "formats/tensors/json.h"
#include "formats/tensors/safetensors.h"

static int check_distinct(const char **names, size_t count, const char *what)
{
    qsort((void *)names, count, sizeof *names, hr_compare_strings);
    for (size_t i = 1; i < count; i++) {
        if (strcmp(names[i - 1], names[i]) == 0) {
            return hr_fail_argument("the %s '%.200s' is given twice", what, names[i]);
        }
    }
    return 0;
}

static bool is_text(const char *text)
{
    return text != NULL && hr_utf8_is_valid(text, true);
}

static int check_tensors(const hr_contents *contents, const char **names)
{
    for (size_t i = 0; i < contents->count; i++) {
        const hr_tensor *tensor = &contents->tensors[i];
        if (!is_text(tensor->name) || strcmp(tensor->name, HR_METADATA_KEY) == 0) {
            return hr_fail_argument("the name of tensor %zu is not UTF-8, or is " HR_METADATA_KEY,
                                    i);
        }
        if (!hr_dtype_is_in_safetensors((int)tensor->dtype)) {
            return hr_fail_argument("tensor '%.200s': safetensors has no dtype %s", tensor->name,
                                    hr_dtype_name((int)tensor->dtype));
        }
        if (tensor->flags != 0) {
            return hr_fail_argument(
                "tensor '%.200s': safetensors holds neither Fortran order nor big-endian data",
                tensor->name);
        }
        names[i] = tensor->name;
    }
    return check_distinct(names, contents->count, "tensor");
}

static int check_metadata(const hr_contents *contents, const char **keys)
{
    for (size_t i = 0; i < contents->metadata_count; i++) {
        if (!is_text(contents->metadata[i].key) || !is_text(contents->metadata[i].value)) {
            return hr_fail_argument("entry %zu of the metadata is not UTF-8", i);
        }
        keys[i] = contents->metadata[i].key;
    }
    return check_distinct(keys, contents->metadata_count, "metadata key");
}

int hr_safetensors_check(const hr_contents *contents)
{
    const char **names =
        (const char **)calloc(hr_max(contents->count, contents->metadata_count) + 1, sizeof *names);
    if (names == NULL) {
        return hr_fail_no_memory();
    }
    int rc = check_tensors(contents, names);
    if (rc == 0) {
        rc = check_metadata(contents, names);
    }
    free((void *)names);
    return rc;
}

static void add_metadata(struct hr_text *header, const hr_contents *contents)
{
    hr_text_add(header, "\"" HR_METADATA_KEY "\":{");
    for (size_t i = 0; i < contents->metadata_count; i++) {
        hr_text_add(header, i > 0 ? "," : "");
        hr_json_add_string(header, contents->metadata[i].key);
        hr_text_add(header, ":");
        hr_json_add_string(header, contents->metadata[i].value);
    }
    hr_text_add(header, "}");
}

static void add_tensor(struct hr_text *header, const hr_tensor *tensor, uint64_t offset)
{
    hr_json_add_string(header, tensor->name);
    hr_text_add(header, ":{\"dtype\":\"");
    hr_text_add(header, hr_dtype_name((int)tensor->dtype));
    hr_text_add(header, "\",\"shape\":[");
    for (size_t i = 0; i < tensor->rank; i++) {
        hr_text_add(header, i > 0 ? "," : "");
        hr_text_add_number(header, (uint64_t)tensor->shape[i]);
    }
    hr_text_add(header, "],\"data_offsets\":[");
    hr_text_add_number(header, offset);
    hr_text_add(header, ",");
    hr_text_add_number(header, offset + tensor->nbytes);
    hr_text_add(header, "]}");
}

int hr_safetensors_write(struct hr_text *header, const hr_contents *contents,
                         const hr_tensor *const *tensors, size_t count, size_t alignment)
{
    uint64_t length = 0;
    hr_text_append(header, &length, sizeof length);
    hr_text_add(header, "{");
    if (contents->metadata != NULL) {
        add_metadata(header, contents);
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        hr_text_add(header, i > 0 || contents->metadata != NULL ? "," : "");
        add_tensor(header, tensors[i], offset);
        offset += tensors[i]->nbytes;
    }
    hr_text_add(header, "}");
    hr_text_pad(header, alignment, 0);
    if (header->has_failed) {
        return hr_fail_no_memory();
    }
    if (header->length - sizeof length > HR_MAX_HEADER) {
        return hr_fail_argument(
            "the names and metadata need a header of %zu bytes, and the limit is %d",
            header->length, HR_MAX_HEADER);
    }
    length = htole64(header->length - sizeof length);
    memcpy(header->data, &length, sizeof length);
    return 0;
}
