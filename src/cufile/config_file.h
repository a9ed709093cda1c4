/* Parses cufile.json as cuFile does: JSON with comments, and with nothing else lax. */
#ifndef HR_CUFILE_CONFIG_FILE_H
#define HR_CUFILE_CONFIG_FILE_H

#include <json-c/json.h>

struct hr_config_file {
    const char *path;
    char *text;               /* with spaces in place of the comments */
    struct json_object *root; /* an object, or NULL if there is no such file */
};

/* Keeps `path`. An error names it, with the line if it is malformed. Free it in every case. */
int hr_config_file_read(const char *path, struct hr_config_file *file);
void hr_config_file_free(struct hr_config_file *file);

/* Fails, saying on which line the dotted `key` stands and what it must be. */
int hr_config_file_reject(const struct hr_config_file *file, const char *key, const char *expected);

#endif
