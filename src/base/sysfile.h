/* Reads the small text files of /proc and /sys. */
#ifndef HR_BASE_SYSFILE_H
#define HR_BASE_SYSFILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Reads as much of `folder`/`name` as fits, and terminates it. False if it cannot be read. */
bool hr_sysfile_text(const char *folder, const char *name, char *text, size_t capacity);

/* The number that the file starts with. False if it has none, as with "max" and "-1". */
bool hr_sysfile_number(const char *folder, const char *name, uint64_t *number);

/* The number after `key` at the start of a line. False if there is no such line. */
bool hr_sysfile_field(const char *folder, const char *name, const char *key, uint64_t *number);

/* Whether `fd`, which may be negative, is still the file that `identity` was taken of. */
bool hr_is_same_file(int fd, const struct stat *identity);

#endif
