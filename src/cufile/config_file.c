#include "cufile/config_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

/* RHEL 8 and Ubuntu 20.04 have json-c 0.13. */
#if JSON_C_VERSION_NUM < 0x0E00
#define json_tokener_get_parse_end(parser) ((size_t)(parser)->char_offset)
#endif

#define MAX_FILE_SIZE HR_MIB

/* Leaves room for the line and the cause in one of a report's reasons. */
#define MAX_SHOWN_PATH 240

static int fail_at(const struct hr_config_file *file, const char *place, const char *cause)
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

static int fail_to_read(const struct hr_config_file *file, const char *cause)
{
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "%s cannot be read: %s", file->path, cause);
}

static int read_text(int fd, struct hr_config_file *file, size_t *length)
{
    struct stat status;
    if (fstat(fd, &status) < 0) {
        return fail_to_read(file, hr_errno_text(errno));
    }
    if (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > MAX_FILE_SIZE) {
        return fail_to_read(file, "it is not a regular file of at most 1 MiB");
    }
    struct hr_text text = {0};
    int errnum = hr_text_read(&text, fd, MAX_FILE_SIZE);
    file->text = text.data;
    *length = text.length;
    return errnum != 0 ? fail_to_read(file, hr_errno_text(errnum)) : hr_text_check(&text);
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

static int parse(struct hr_config_file *file, size_t length)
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

int hr_config_file_read(const char *path, struct hr_config_file *file)
{
    *file = (struct hr_config_file){.path = path};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        return errno == ENOENT || errno == ENOTDIR ? 0 : fail_to_read(file, hr_errno_text(errno));
    }
    size_t length = 0;
    int rc = read_text(fd, file, &length);
    close(fd);
    return rc < 0 ? rc : parse(file, length);
}

void hr_config_file_free(struct hr_config_file *file)
{
    json_object_put(file->root);
    free(file->text);
}

int hr_config_file_reject(const struct hr_config_file *file, const char *key, const char *expected)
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
