/* Opens many URLs at once, on the connections that a read of them then uses. */
#ifndef HR_SOURCE_PROBES_H
#define HR_SOURCE_PROBES_H

#include "call/call.h"
#include "source/file.h"

/* Zero at first, but for the first two. It holds no descriptor. */
struct hr_probe {
    const char *url;
    uint64_t head_size; /* how many of its first bytes are sure to be read, or 0 */

    struct hr_object *object; /* NULL after a failure */
    struct hr_saved_error error;
};

/*
 * Finds each object's size and version, or its error. After any error but -ENOENT, the later ones
 * may be left as cancelled. It fails itself only if the call stops. After -ECHILD, leave the probes
 * alone; otherwise clear them.
 */
int hr_probes_run(struct hr_call *call, const hr_remote *remote, struct hr_probe *probes,
                  size_t count);

void hr_probes_clear(struct hr_probe *probes, size_t count);

/* Of an object that was found. */
int hr_probe_size(const struct hr_probe *probe, uint64_t *size);

/* Takes the probe's object, and gives what hr_file_open_in would have. */
int hr_probe_open(struct hr_probe *probe, hr_file **file);

#endif
