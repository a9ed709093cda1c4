#include "cufile/config.h"

#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

/* RHEL 8 and Ubuntu 20.04 have json-c 0.13. */
#if JSON_C_VERSION_NUM < 0x0E00
#define json_tokener_get_parse_end(parser) ((size_t)(parser)->char_offset)
#endif

#define MAX_FILE_SIZE HR_MIB
#define MAX_KEY 256

/* Leaves room for the line and the cause in one of a report's reasons. */
#define MAX_SHOWN_PATH 240

/* cufile.json, parsed as cuFile does: JSON with comments, and with nothing else lax. */
struct config_file {
    const char *path;
    char *text;               /* with spaces in place of the comments */
    struct json_object *root; /* an object, or NULL if there is no such file */
};

static int fail_at(const struct config_file *file, const char *place, const char *cause)
{
    unsigned line = 1;
    for (const char *at = file->text; at < place; at++) {
        line += *at == '\n';
    }
    size_t length = strlen(file->path);
    const char *shown = file->path + (length - hr_min(length, MAX_SHOWN_PATH));
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "%s%s, line %u: %s", shown != file->path ? "..." : "",
                   shown, line, cause);
}

static char *skip_string(char *quote)
{
    char *at = quote + 1;
    while (*at != '\0' && *at != '"') {
        at += at[0] == '\\' && at[1] != '\0' ? 2 : 1;
    }
    return at + (*at == '"');
}

/* Returns NULL if none starts there, or if it never ends, which the parser then reports. */
static char *end_of_comment(char *at)
{
    if (hr_starts_with(at, "//")) {
        return at + strcspn(at, "\n");
    }
    char *close = strncmp(at, "/*", 2) == 0 ? strstr(at + 2, "*/") : NULL;
    return close != NULL ? close + 2 : NULL;
}

/* json-c would take comments only together with trailing commas, which cuFile refuses. */
static void blank_comments(char *at)
{
    while (*at != '\0') {
        char *end = end_of_comment(at);
        if (end == NULL) {
            at = *at == '"' ? skip_string(at) : at + 1;
            continue;
        }
        for (; at < end; at++) {
            *at = *at == '\n' ? '\n' : ' ';
        }
    }
}

static int parse(struct config_file *file, size_t length)
{
    if (strlen(file->text) < length) {
        return fail_at(file, strchr(file->text, '\0'), "a NUL byte");
    }
    if (strncmp(file->text, "\xEF\xBB\xBF", 3) == 0) {
        memset(file->text, ' ', 3);
    }
    blank_comments(file->text);
    struct json_tokener *parser = json_tokener_new();
    if (parser == NULL) {
        return hr_fail_no_memory();
    }
    json_tokener_set_flags(parser, JSON_TOKENER_STRICT);
    file->root = json_tokener_parse_ex(parser, file->text, (int)length + 1);
    enum json_tokener_error error = json_tokener_get_error(parser);
    const char *end = file->text + hr_min(json_tokener_get_parse_end(parser), length);
    json_tokener_free(parser);
    if (error != json_tokener_success) {
        return fail_at(file, end, json_tokener_error_desc(error));
    }
    return json_object_is_type(file->root, json_type_object)
               ? 0
               : fail_at(file, file->text + strspn(file->text, " \t\r\n"), "expected an object");
}

/* Keeps `path`. An error names it, with the line if it is malformed. Free it in every case. */
static int read_file(const char *path, struct config_file *file)
{
    struct hr_text text = {0};
    int errnum = hr_text_read_file(&text, path, MAX_FILE_SIZE);
    *file = (struct config_file){.path = path, .text = text.data};
    if (errnum == 0 || errnum == ENOENT || errnum == ENOTDIR) {
        return errnum == 0 ? parse(file, text.length) : 0;
    }
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "%s cannot be read: %s", path,
                   errnum == EINVAL || errnum == EFBIG ? "it is not a regular file of at most 1 MiB"
                                                       : hr_errno_text(errnum));
}

/* Fails, saying on which line the dotted `key` stands and what it must be. */
static int reject_key(const struct config_file *file, const char *key, const char *expected)
{
    char text[200];
    const char *place = file->text;
    for (const char *name = key; *name != '\0';) {
        size_t length = strcspn(name, ".");
        snprintf(text, sizeof text, "\"%.*s\"", (int)length, name);
        const char *found = strstr(place, text);
        place = found != NULL ? found : place;
        name += length + (name[length] == '.');
    }
    snprintf(text, sizeof text, "%s must be %s", key, expected);
    return fail_at(file, place, text);
}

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

static int check_types(const struct config_file *file)
{
    static const char *const expected[] = {[json_type_boolean] = "true or false",
                                           [json_type_int] = "a whole number",
                                           [json_type_string] = "a string"};
    for (size_t i = 0; i < HR_COUNT_OF(known_keys); i++) {
        const struct known_key *known = &known_keys[i];
        struct json_object *value = find_in_file(file->root, known->key);
        if (value != NULL && (!json_object_is_type(value, known->type) ||
                              (known->type == json_type_int && json_object_get_int64(value) < 0))) {
            return reject_key(file, known->key, expected[known->type]);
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
    struct config_file file;
    int rc = read_file(config->path, &file);
    config->has_file = rc < 0 || file.root != NULL;
    if (rc == 0 && file.root != NULL) {
        rc = check_types(&file);
    }
    if (rc == 0 && file.root != NULL) {
        rc = add_members(config, "", file.root);
    }
    json_object_put(file.root);
    free(file.text);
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
