#include "support/gds.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

static char root[] = "machine-XXXXXX";

int gds_start(void **state)
{
    assert_non_null(mkdtemp(root));
    int folder = open(root, O_DIRECTORY);
    if (folder < 0) {
        return -1;
    }
    static const char *const folders[] = {"dev", "proc", "proc/driver", "proc/driver/nvidia-fs"};
    for (size_t i = 0; i < HR_COUNT_OF(folders); i++) {
        assert_int_equal(mkdirat(folder, folders[i], 0700), 0);
    }
    assert_int_equal(mknodat(folder, "dev/nvidia-fs0", S_IFREG | 0600, 0), 0);
    assert_int_equal(mknodat(folder, "proc/driver/nvidia-fs/devcount", S_IFREG | 0600, 0), 0);
    close(folder);
    setenv("HEADRACE_SYSTEM_ROOT", root, 1);
    return gpu_start(state);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

int gds_stop(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int gds_restore(void **state)
{
    BEHAVE(.path = PATH_NVFS);
    return restore_defaults(state);
}

ino_t inode_of(const struct sample *sample)
{
    struct stat status;
    assert_int_equal(fstat(sample->fd, &status), 0);
    return status.st_ino;
}

hr_report read_and_verify(const struct sample *sample, const struct memory *memory)
{
    struct memory part = {memory->kind, memory->data, sample->size};
    char *noise = random_bytes(sample->size);
    memory_put(&part, noise);
    free(noise);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample->file, memory->data, sample->size, 0, NULL, &report));
    assert_int_equal(report.nbytes, sample->size);
    assert_memory_holds(&part, sample->bytes);
    return report;
}
