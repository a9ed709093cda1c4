#include "observe/check/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"

/* Ample for the mount table of a host with thousands of containers. */
#define MAX_FILE_SIZE (64 * HR_MIB)

/* Takes over the memory until the survey ends. NULL if memory has run out. */
static void *keep(struct hr_survey *survey, void *memory)
{
    if (hr_array_keep(&survey->scratch, memory) != 0) {
        survey->out_of_memory = true;
        return NULL;
    }
    return memory;
}

void *hr_survey_alloc(struct hr_survey *survey, size_t count, size_t size)
{
    return keep(survey, calloc(hr_max(count, 1), size));
}

const char *hr_survey_format(struct hr_survey *survey, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep(survey, length >= 0 ? text : NULL) != NULL ? text : "";
}

const char *hr_survey_format_size(struct hr_survey *survey, uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++) {
        value /= 1024;
    }
    return hr_survey_format(survey, "%.4g %s", value, units[unit]);
}

static const char *path_of(struct hr_survey *survey, const char *folder, const char *name)
{
    return hr_survey_format(survey, "%s/%s/%s", survey->root, folder, name);
}

bool hr_survey_can_access(struct hr_survey *survey, const char *path, int mode)
{
    return faccessat(AT_FDCWD, path_of(survey, ".", path), mode, AT_EACCESS) == 0;
}

bool hr_survey_has(struct hr_survey *survey, const char *folder, const char *name)
{
    return faccessat(AT_FDCWD, path_of(survey, folder, name), F_OK, AT_EACCESS) == 0;
}

char *hr_survey_bytes(struct hr_survey *survey, const char *folder, const char *name,
                      size_t *length)
{
    /* Containers hide files by covering them with /dev/null, which must not pass for empty. */
    struct hr_text text = {0};
    if (hr_text_read_file(&text, path_of(survey, folder, name), MAX_FILE_SIZE) != 0) {
        survey->out_of_memory |= text.has_failed;
        free(text.data);
        return NULL;
    }
    *length = text.length;
    return keep(survey, text.data);
}

char *hr_survey_text(struct hr_survey *survey, const char *folder, const char *name)
{
    size_t length;
    char *text = hr_survey_bytes(survey, folder, name, &length);
    if (text == NULL || strlen(text) < length) {
        return NULL;
    }
    while (length > 0 && strchr(" \t\n", text[length - 1]) != NULL) {
        text[--length] = '\0';
    }
    return text;
}

bool hr_survey_number(struct hr_survey *survey, const char *folder, const char *name, long *number)
{
    const char *text = hr_survey_text(survey, folder, name);
    if (text == NULL) {
        return false;
    }
    char *end;
    *number = strtol(text, &end, 0);
    return end != text && *end == '\0';
}

const char *hr_survey_field(struct hr_survey *survey, const char *folder, const char *name,
                            const char *key)
{
    for (char *rest = hr_survey_text(survey, folder, name); rest != NULL;) {
        const char *line = strsep(&rest, "\n");
        if (hr_starts_with(line, key)) {
            const char *value = line + strlen(key);
            return value + strspn(value, " \t");
        }
    }
    return NULL;
}

char *hr_survey_link(struct hr_survey *survey, const char *folder, const char *name)
{
    char *target = hr_survey_alloc(survey, PATH_MAX, 1);
    bool found =
        target != NULL && readlink(path_of(survey, folder, name), target, PATH_MAX - 1) > 0;
    return found ? target : NULL;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* Unlike alphasort, it gives the same order in every locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

struct hr_names hr_survey_list(struct hr_survey *survey, const char *path)
{
    struct dirent **entries;
    int count = scandir(path_of(survey, ".", path), &entries, is_visible, compare_names);
    if (count < 0) {
        return (struct hr_names){0};
    }
    struct hr_names names = {.is_readable = true};
    names.items = (const char **)hr_survey_alloc(survey, (size_t)count, sizeof *names.items);
    for (int i = 0; i < count; i++) {
        if (names.items != NULL) {
            names.items[names.count++] = hr_survey_format(survey, "%s", entries[i]->d_name);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return names;
}
