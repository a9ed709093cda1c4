/* What the process holds now. */
#ifndef TESTS_SUPPORT_USAGE_H
#define TESTS_SUPPORT_USAGE_H

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>

#include "base/pages.h"
#include "support/files.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
size_t __sanitizer_get_current_allocated_bytes(void);
#define HEAP_IN_USE() __sanitizer_get_current_allocated_bytes()
#else
#define IS_SANITIZED false
#define HEAP_IN_USE() (mallinfo2().uordblks + mallinfo2().hblkhd)
#endif

struct usage {
    uint64_t descriptors; /* without the rings */
    uint64_t rings;
    uint64_t threads; /* without those that the kernel starts and ends for io_uring */
    uint64_t heap;
    uint64_t resident;
};

/* Empty if the file is gone. */
static inline void read_start(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY);
    ssize_t length = fd >= 0 ? read(fd, text, capacity - 1) : 0;
    text[length > 0 ? length : 0] = '\0';
    if (fd >= 0) {
        close(fd);
    }
}

static inline void count_descriptors(struct usage *usage)
{
    DIR *listing = opendir("/proc/self/fd");
    for (struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;) {
        char target[32] = "";
        if (readlinkat(dirfd(listing), entry->d_name, target, sizeof target - 1) > 0) {
            ++*(strcmp(target, "anon_inode:[io_uring]") == 0 ? &usage->rings : &usage->descriptors);
        }
    }
    assert_true(listing != NULL && closedir(listing) == 0);
}

static inline void count_threads(struct usage *usage)
{
    DIR *listing = opendir("/proc/self/task");
    for (struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;) {
        char path[300];
        char name[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
        read_start(path, name, sizeof name);
        usage->threads +=
            entry->d_name[0] != '.' && name[0] != '\0' && strstr(name, "iou-") != name;
    }
    assert_true(listing != NULL && closedir(listing) == 0);
}

static inline struct usage usage_measure(void)
{
    struct usage usage = {0};
    count_descriptors(&usage);
    count_threads(&usage);
    if (!IS_SANITIZED) {
        malloc_trim(0);
    }
    usage.heap = HEAP_IN_USE();
    char pages[128];
    read_start("/proc/self/statm", pages, sizeof pages);
    usage.resident = strtoull(pages + strcspn(pages, " "), NULL, 10) * hr_page_size();
    assert_true(usage.resident > 0);
    return usage;
}

#endif
