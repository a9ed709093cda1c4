/* An open folder that files are saved into. Errors have their cause alone. */
#ifndef HR_STORAGE_FOLDER_H
#define HR_STORAGE_FOLDER_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct hr_folder {
    int fd;
    bool syncs;
    bool is_fuse;
    bool is_shared;      /* other machines may use it, and their deletions end our reads */
    char path[PATH_MAX]; /* for calls that take no descriptor; it follows a rename or a chdir */
};

/* With `makes`, creates the folder and its parents if missing. Close it after a failure too. */
int hr_folder_open(struct hr_folder *folder, const char *path, bool makes, bool syncs);
void hr_folder_close(const struct hr_folder *folder);

/* Makes the changes to its names durable. */
int hr_folder_sync(const struct hr_folder *folder);

/* Creates the folder and its parents if missing. With `syncs`, their names are made durable. */
int hr_make_folders(const char *path, mode_t mode, bool syncs);

/* Calls `visit` with each name in the folder until that fails. `at` is as for openat(2). */
int hr_visit_folder(int at, const char *path, int (*visit)(void *argument, const char *name),
                    void *argument);

/* Gives "", which no call finds, if the result is too long. */
void hr_folder_path_of(const struct hr_folder *folder, const char *name, char path[PATH_MAX]);

/* Whether that errno of rename(2) or link(2) means that the mount never does it. */
bool hr_is_lacking_call(int errnum);

/* Tries a rename on an empty folder called `name`, since the mount may refuse to delete files. */
bool hr_folder_can_rename(const struct hr_folder *folder, const char *name, const char *new_name);

/* Syncs and closes a file of the folder. Returns `rc`, the writes' result, or any new error. */
int hr_folder_close_file(const struct hr_folder *folder, int fd, int rc);

#endif
