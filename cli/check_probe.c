#include "check_probe.h"

#include <headrace/io.h>
#include <headrace/memory.h>

#define PROBE_SIZE (4 * MIB)

static int read_by_cufile(const char *path, hr_report *report)
{
    hr_file *file = NULL;
    hr_buffer *buffer = NULL;
    int rc = hr_configure("compat_mode", "off");
    rc = rc < 0 ? rc : hr_configure("require_gds", "false");
    rc = rc < 0 ? rc : hr_configure("gds_threshold", "0");
    rc = rc < 0 ? rc : hr_open(path, "r", &file);
    rc = rc < 0 ? rc : hr_buffer_alloc(0, PROBE_SIZE, &buffer);
    rc = rc < 0 ? rc : hr_read(file, hr_buffer_data(buffer), PROBE_SIZE, 0, NULL, report);
    hr_buffer_free(buffer);
    hr_close(file);
    return rc;
}

enum status probe_file(const char *path, hr_verdict *verdict)
{
    static char reason[2 * HR_REASON_MAX];
    if (hr_is_url(path)) {
        complain("--probe needs a local file");
        return BAD_USAGE;
    }
    hr_report report = HR_REPORT_INIT;
    int rc = read_by_cufile(path, &report);
    if (rc < 0 && hr_last_error()->kind != HR_ERROR_ROUTE) {
        return library_failure(NULL);
    }
    if (rc == 0 && report.nbytes == 0) {
        complain("--probe needs a file that is not empty");
        return FAILURE;
    }
    if (rc < 0) {
        snprintf(reason, sizeof reason, "The probe failed: %s.", hr_last_error()->cause);
        verdict->gds = HR_GDS_IMPOSSIBLE;
    } else if (report.routes[HR_ROUTE_CUFILE_UNVERIFIED] > 0) {
        snprintf(reason, sizeof reason, "cuFile read the file, but its counters do not show how.");
        verdict->gds = HR_GDS_UNKNOWN;
    } else if (report.routes[HR_ROUTE_GDS] > 0) {
        snprintf(reason, sizeof reason, "cuFile's counters confirm DMA from the file to the GPU.");
        bool is_overruled = verdict->first != NULL && verdict->first->status != HR_FINDING_WARNING;
        verdict->first = is_overruled ? NULL : verdict->first;
        verdict->gds = HR_GDS_POSSIBLE;
    } else {
        snprintf(reason, sizeof reason,
                 "cuFile's counters show that it staged this file in host memory.");
        verdict->gds = HR_GDS_IMPOSSIBLE;
    }
    verdict->reason = reason;
    return SUCCESS;
}
