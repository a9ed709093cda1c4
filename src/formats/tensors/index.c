#include "formats/tensors/index.h"

#include <string.h>

#include "formats/tensors/json.h"
#include "input/head.h"

/* Symbolic links are followed, since a hub's cache is made of them. */
static bool stays_inside(const char *path)
{
    bool climbs = strcmp(path, "..") == 0 || strncmp(path, "../", 3) == 0 ||
                  strstr(path, "/../") != NULL || hr_ends_with(path, "/..");
    return path[0] != '\0' && path[0] != '/' && !climbs;
}

static int read_weight_map(struct hr_scanner *json, struct hr_array *placements)
{
    for (const char *name; (name = hr_json_key(json, placements->count)) != NULL;) {
        const char *shard = hr_json_string(json);
        if (json->fault == NULL && !stays_inside(shard)) {
            return hr_fail_format(
                "the index puts tensor '%.200s' in '%.200s', which is not a file inside its folder",
                name, shard);
        }
        struct hr_placement *placement = hr_array_add(placements, sizeof *placement);
        if (placement == NULL) {
            return hr_fail_no_memory();
        }
        while (strncmp(shard, "./", 2) == 0 && shard[2] != '/') {
            shard += 2;
        }
        *placement = (struct hr_placement){name, shard};
    }
    return 0;
}

static int parse(struct hr_index *index, size_t length)
{
    struct hr_scanner json = hr_scanner_of(index->text, length);
    hr_scan_take_word(&json, "\xEF\xBB\xBF");
    bool has_map = false;
    int rc = 0;
    const char *key;
    for (size_t i = 0; rc == 0 && (key = hr_json_key(&json, i)) != NULL; i++) {
        if (strcmp(key, "weight_map") != 0) {
            hr_json_skip(&json);
        } else if (has_map) {
            hr_scan_fail(&json, "weight_map is repeated");
        } else {
            has_map = true;
            rc = read_weight_map(&json, &index->placements);
        }
    }
    hr_scan_expect_end(&json);
    if (rc == 0) {
        rc = hr_scan_check(&json, "the index", 0);
    }
    return rc == 0 && !has_map ? hr_fail_format("it is not an index: it has no weight_map") : rc;
}

static int compare_placements(const void *a, const void *b)
{
    const struct hr_placement *one = a;
    const struct hr_placement *other = b;
    int order = strcmp(one->shard, other->shard);
    return order != 0 ? order : strcmp(one->tensor, other->tensor);
}

int hr_index_read(hr_file *file, struct hr_call *call, struct hr_index *index)
{
    struct hr_head head;
    int rc = hr_head_read(file, call, &head);
    if (rc == 0 && memchr(head.bytes, '{', strspn(head.bytes, " \t\r\n\xEF\xBB\xBF") + 1) == NULL) {
        rc = hr_head_refuse_impostor(&head, "an index");
    }
    if (rc == 0 && head.file_size > HR_MAX_HEADER) {
        rc = hr_fail_format("the index is too large: the limit is %d bytes", HR_MAX_HEADER);
    }
    if (rc == 0) {
        rc = hr_head_read_text(&head, 0, head.file_size, &index->text);
    }
    if (rc == 0) {
        rc = parse(index, head.file_size);
    }
    if (rc == 0) {
        hr_array_sort(&index->placements, 0, sizeof(struct hr_placement), compare_placements);
    }
    return rc;
}

void hr_index_free(struct hr_index *index)
{
    free(index->placements.items);
    free(index->text);
    *index = (struct hr_index){0};
}

size_t hr_index_end_of_shard(const struct hr_index *index, size_t first)
{
    const struct hr_placement *placements = index->placements.items;
    size_t end = first + 1;
    while (end < index->placements.count &&
           strcmp(placements[end].shard, placements[first].shard) == 0) {
        end++;
    }
    return end;
}

const char *hr_index_next_shard(const struct hr_index *index, const char *shard)
{
    const struct hr_placement *placements = index->placements.items;
    size_t low = 0;
    for (size_t high = index->placements.count; shard != NULL && low < high;) {
        size_t middle = low + ((high - low) / 2);
        if (strcmp(placements[middle].shard, shard) <= 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < index->placements.count ? placements[low].shard : NULL;
}

bool hr_index_names(const struct hr_index *index, const char *shard)
{
    HR_INDEX_FOR_EACH_SHARD (named, index) {
        if (strcmp(named, shard) == 0) {
            return true;
        }
    }
    return false;
}

uint64_t hr_index_token(const struct hr_index *index)
{
    const char *first = hr_index_next_shard(index, NULL);
    return first != NULL ? hr_shard_token(first) : HR_NO_TOKEN;
}

int hr_index_write(struct hr_text *text, const struct hr_placement *placements, size_t count,
                   uint64_t total_size)
{
    hr_text_add(text, "{\n  \"metadata\": {\n    \"total_size\": ");
    hr_text_add_number(text, total_size);
    hr_text_add(text, "\n  },\n  \"weight_map\": {");
    for (size_t i = 0; i < count; i++) {
        hr_text_add(text, i > 0 ? ",\n    " : "\n    ");
        hr_json_add_string(text, placements[i].tensor);
        hr_text_add(text, ": ");
        hr_json_add_string(text, placements[i].shard);
    }
    hr_text_add(text, "\n  }\n}\n");
    return text->length > HR_MAX_HEADER
               ? hr_fail_argument("the index would be larger than the limit of %d bytes",
                                  HR_MAX_HEADER)
               : hr_text_check(text);
}
