/* The public blocking reads and writes. */
#include <stdio.h>

#include "base/sized.h"
#include "engine/accept.h"
#include "source/url_pins.h"

int hr_move_and_wait(const struct hr_arguments *arguments, hr_report *report)
{
    struct hr_accepted accepted;
    int rc = hr_report_check(report);
    if (rc == 0 && hr_is_upload(arguments)) {
        return hr_put(arguments, report);
    }
    rc = rc < 0 ? rc : hr_accept(&accepted, arguments, NULL);
    if (rc != 0) {
        return rc;
    }
    hr_guard_against_exit(&accepted, false);
    if (hr_run_blocking(&accepted.run)) {
        hr_run_finish(&accepted.run);
        hr_exit_guard_remove(&accepted.call.guard);
        rc = hr_conclude(&accepted, report);
    } else {
        rc = hr_fail_stranded();
    }
    return rc < 0 ? hr_fail_during(hr_direction_name(arguments->direction), accepted.extents.path)
                  : 0;
}

int hr_read(hr_file *file, void *buffer, size_t size, uint64_t offset, const hr_options *options,
            hr_report *report)
{
    return hr_move_and_wait(
        &(struct hr_arguments){HR_READ, file, buffer, size, options, .offset = offset}, report);
}

int hr_write(hr_file *file, const void *buffer, size_t size, uint64_t offset,
             const hr_options *options, hr_report *report)
{
    return hr_move_and_wait(
        &(struct hr_arguments){HR_WRITE, file, buffer, size, options, .offset = offset}, report);
}

int hr_write_ranges(hr_file *file, const void *buffer, size_t size, const hr_ranges *ranges,
                    const hr_options *options, hr_report *report)
{
    return hr_move_and_wait(&(struct hr_arguments){HR_WRITE, file, buffer, size, options,
                                                   .has_ranges = true, .ranges = ranges},
                            report);
}

static int copy_file_list(const hr_file_list *given, hr_file_list *files)
{
    int rc = hr_sized_read(&hr_sized_file_list, given, files);
    for (size_t i = 0; rc == 0 && i < files->count; i++) {
        if (files->paths == NULL || files->paths[i] == NULL) {
            rc = hr_fail_argument("a path is NULL");
        }
    }
    return rc;
}

int hr_read_files(hr_file_list *files, void *buffer, size_t size, const hr_options *options,
                  hr_report *report)
{
    hr_file_list list;
    if (copy_file_list(files, &list) < 0) {
        return hr_fail_during("read", "<files>");
    }
    files->failed = list.failed = list.count;
    char name[40];
    snprintf(name, sizeof name, "<%zu files>", list.count);
    hr_file *file = hr_file_stand_in(name);
    if (file == NULL) {
        return hr_fail_no_memory();
    }
    const char *const *given = list.paths;
    struct hr_array pinned = {0};
    int rc = hr_file_list_pin(&list, options, &pinned);
    if (rc < 0) {
        rc = hr_fail_during("read", list.failed < list.count ? given[list.failed] : name);
    } else {
        rc = hr_move_and_wait(
            &(struct hr_arguments){HR_READ, file, buffer, size, options, .files = &list}, report);
    }
    list.paths = given;
    hr_array_free_kept(&pinned);
    hr_sized_write(&hr_sized_file_list, &list, files);
    hr_close(file);
    return rc;
}
