#include "cufile/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "cufile/config_file.h"

#define MAX_KEY 256

static const struct known_key {
    const char *key;
    enum json_type type;
    const char *initial; /* NULL if it has no default */
    const char *variable;
} known_keys[] = {
    {"logging.dir", json_type_string, NULL, NULL},
    {"logging.file", json_type_string, NULL, "CUFILE_LOGFILE_PATH"},
    {"logging.level", json_type_string, "ERROR", "CUFILE_LOGGING_LEVEL"},
    {"profile.cufile_stats", json_type_int, "0", "CUFILE_STATS_LEVEL"},
    {"execution.parallel_io", json_type_boolean, "true", NULL},
    {"execution.max_io_threads", json_type_int, "4", NULL},
    {"execution.max_io_queue_depth", json_type_int, "128", NULL},
    {"execution.min_io_threshold_size_kb", json_type_int, "8192", NULL},
    {"execution.max_request_parallelism", json_type_int, "4", NULL},
    {"properties.allow_compat_mode", json_type_boolean, "true", NULL},
    {"properties.force_compat_mode", json_type_boolean, "false", "CUFILE_FORCE_COMPAT_MODE"},
    {"properties.use_pci_p2pdma", json_type_boolean, "false", "CUFILE_USE_PCIP2PDMA"},
    {"properties.max_direct_io_size_kb", json_type_int, "16384", NULL},
    {"properties.max_device_cache_size_kb", json_type_int, "131072",
     "CUFILE_MAX_DEVICE_CACHE_SIZE"},
    {"properties.per_buffer_cache_size_kb", json_type_int, "1024", "CUFILE_PER_BUFFER_CACHE_SIZE"},
    {"properties.max_device_pinned_mem_size_kb", json_type_int, "33554432", NULL},
    {"properties.io_batchsize", json_type_int, "128", NULL},
    {"properties.io_priority", json_type_string, "default", "CUFILE_IO_PRIORITY"},
    {"miscellaneous.skip_topology_detection", json_type_boolean, "false",
     "CUFILE_SKIP_TOPOLOGY_DETECTION"},
    {"miscellaneous.stream_memops_bypass", json_type_boolean, "false",
     "CUFILE_STREAM_MEMOPS_BYPASS"},
};

const struct hr_cufile_entry *hr_cufile_config_find(const struct hr_cufile_config *config,
                                                    const char *key)
{
    for (size_t i = 0; i < config->count; i++) {
        if (strcmp(config->entries[i].key, key) == 0) {
            return &config->entries[i];
        }
    }
    return NULL;
}

bool hr_cufile_config_flag(const struct hr_cufile_config *config, const char *key)
{
    const struct hr_cufile_entry *entry = hr_cufile_config_find(config, key);
    return entry != NULL && strcasecmp(entry->value, "true") == 0;
}

uint64_t hr_cufile_config_number(const struct hr_cufile_config *config, const char *key)
{
    const struct hr_cufile_entry *entry = hr_cufile_config_find(config, key);
    return entry != NULL ? strtoull(entry->value, NULL, 10) : 0;
}

static int set_entry(struct hr_cufile_config *config, const char *key, const char *value,
                     const char *origin)
{
    struct hr_cufile_entry entry = {strdup(key), strdup(value), origin};
    const struct hr_cufile_entry *old = hr_cufile_config_find(config, key);
    size_t index = old != NULL ? (size_t)(old - config->entries) : config->count;
    struct hr_cufile_entry *entries =
        entry.key != NULL && entry.value != NULL
            ? realloc(config->entries, (config->count + 1) * sizeof entry)
            : NULL;
    if (entries == NULL) {
        free(entry.key);
        free(entry.value);
        return hr_fail_no_memory();
    }
    if (index < config->count) {
        free(entries[index].key);
        free(entries[index].value);
    } else {
        config->count++;
    }
    entries[index] = entry;
    config->entries = entries;
    return 0;
}

static struct json_object *find_in_file(struct json_object *object, const char *key)
{
    char path[MAX_KEY];
    snprintf(path, sizeof path, "%s", key);
    char *rest = path;
    while (object != NULL && rest != NULL) {
        json_object_object_get_ex(object, strsep(&rest, "."), &object);
    }
    return object;
}

static int check_types(const struct hr_config_file *file)
{
    static const char *const expected[] = {[json_type_boolean] = "true or false",
                                           [json_type_int] = "a whole number",
                                           [json_type_string] = "a string"};
    for (size_t i = 0; i < HR_COUNT_OF(known_keys); i++) {
        const struct known_key *known = &known_keys[i];
        struct json_object *value = find_in_file(file->root, known->key);
        if (value != NULL && (!json_object_is_type(value, known->type) ||
                              (known->type == json_type_int && json_object_get_int64(value) < 0))) {
            return hr_config_file_reject(file, known->key, expected[known->type]);
        }
    }
    return 0;
}

static const char *text_of(struct json_object *value)
{
    return json_object_is_type(value, json_type_string)
               ? json_object_get_string(value)
               : json_object_to_json_string_ext(value, JSON_C_TO_STRING_SPACED |
                                                           JSON_C_TO_STRING_NOSLASHESCAPE);
}

/* The parser has bounded the depth. */
static int add_members(struct hr_cufile_config *config, const char *prefix,
                       struct json_object *object)
{
    int rc = 0;
    struct json_object_iterator end = json_object_iter_end(object);
    for (struct json_object_iterator member = json_object_iter_begin(object);
         rc == 0 && !json_object_iter_equal(&member, &end); json_object_iter_next(&member)) {
        struct json_object *value = json_object_iter_peek_value(&member);
        bool is_object = json_object_is_type(value, json_type_object);
        char key[MAX_KEY];
        snprintf(key, sizeof key, "%s%s%s", prefix, json_object_iter_peek_name(&member),
                 is_object ? "." : "");
        if (is_object) {
            rc = add_members(config, key, value);
        } else if (value != NULL) {
            rc = set_entry(config, key, text_of(value), "file");
        }
    }
    return rc;
}

static int apply_file(struct hr_cufile_config *config)
{
    struct hr_config_file file;
    int rc = hr_config_file_read(config->path, &file);
    config->has_file = rc < 0 || file.root != NULL;
    if (rc == 0 && file.root != NULL) {
        rc = check_types(&file);
    }
    if (rc == 0 && file.root != NULL) {
        rc = add_members(config, "", file.root);
    }
    hr_config_file_free(&file);
    return rc;
}

int hr_cufile_config_load(const char *root, struct hr_cufile_config *config)
{
    *config = (struct hr_cufile_config){0};
    const char *chosen = getenv("CUFILE_ENV_PATH_JSON");
    if (chosen != NULL && *chosen != '\0') {
        snprintf(config->path, sizeof config->path, "%s", chosen);
    } else {
        snprintf(config->path, sizeof config->path, "%s/etc/cufile.json", root);
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < HR_COUNT_OF(known_keys); i++) {
        const struct known_key *known = &known_keys[i];
        rc = known->initial != NULL ? set_entry(config, known->key, known->initial, "default") : 0;
    }
    int file_rc = rc == 0 ? apply_file(config) : 0;
    for (size_t i = 0; rc == 0 && i < HR_COUNT_OF(known_keys); i++) {
        const struct known_key *known = &known_keys[i];
        const char *text = known->variable != NULL ? getenv(known->variable) : NULL;
        if (text != NULL && *text != '\0') {
            rc = set_entry(config, known->key, text, known->variable);
        }
    }
    return rc < 0 ? rc : file_rc;
}

void hr_cufile_config_free(struct hr_cufile_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        free(config->entries[i].key);
        free(config->entries[i].value);
    }
    free(config->entries);
    config->entries = NULL;
    config->count = 0;
}
