#include "base/sysfile.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool hr_sysfile_text(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) {
        return false;
    }
    FILE *stream = fopen(path, "re");
    if (stream == NULL) {
        return false;
    }
    size_t length = fread(text, 1, capacity - 1, stream);
    fclose(stream);
    text[length] = '\0';
    return length > 0;
}

static bool parse_number(const char *text, uint64_t *number)
{
    while (*text == ' ') {
        text++;
    }
    if (*text < '0' || *text > '9') {
        return false;
    }
    *number = strtoull(text, NULL, 10);
    return true;
}

bool hr_sysfile_number(const char *folder, const char *name, uint64_t *number)
{
    char text[64];
    return hr_sysfile_text(folder, name, text, sizeof text) && parse_number(text, number);
}

bool hr_sysfile_field(const char *folder, const char *name, const char *key, uint64_t *number)
{
    char text[4096];
    if (!hr_sysfile_text(folder, name, text, sizeof text)) {
        return false;
    }
    size_t key_length = strlen(key);
    char *rest = text;
    for (const char *line = strsep(&rest, "\n"); line != NULL; line = strsep(&rest, "\n")) {
        if (strncmp(line, key, key_length) == 0 && parse_number(line + key_length, number)) {
            return true;
        }
    }
    return false;
}

bool hr_is_same_file(int fd, const struct stat *identity)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == identity->st_dev &&
           status.st_ino == identity->st_ino;
}
