#include "cufile/session.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cufile/evidence.h"
#include "cufile/log_file.h"
#include "cufile/platform.h"

/* A call stuck on a dead server must not keep the process alive. */
#define EXIT_PATIENCE (2 * HR_SECOND)

/* cuFile numbers its kinds of storage by the bits of a word, and refuses those that it lacks. */
#define STORAGE_KINDS 32

static struct {
    atomic_uint callers;
    atomic_bool is_over;
    atomic_bool is_open;
    atomic_bool has_reference;
    atomic_uint kinds_of_io;
    struct hr_saved_error refusal;
} session;

static void end_in_child(void)
{
    session.is_over = session.is_open || session.callers > 0;
    session.callers = 0;
    session.has_reference = false;
}
HR_RESET_AFTER_FORK(end_in_child)

static void end_at_exit(void)
{
    session.is_over = true;
    uint64_t deadline = hr_now() + EXIT_PATIENCE;
    while (session.callers > 0 && hr_now() < deadline) {
        hr_sleep(HR_MILLISECOND);
    }
    /* Left open, 1.15 and 1.20 crash in their destructors. CUDA's own handlers are yet to run. */
    if (session.callers == 0 && atomic_exchange(&session.has_reference, false)) {
        hr_cufile.cuFileDriverClose_v2();
    }
}

/* Handlers run last to first, so this one precedes the destructor of all that cuFile has made. */
static void guard_exit(void)
{
    (void)atexit(end_at_exit);
}

void hr_cufile_note_io(enum hr_cufile_io kind)
{
    unsigned bit = 1U << kind;
    if ((session.kinds_of_io & bit) == 0 &&
        (atomic_fetch_or(&session.kinds_of_io, bit) & bit) == 0) {
        guard_exit();
    }
}

bool hr_cufile_try_enter(struct hr_cufile_scope *scope)
{
    scope->has_context = false;
    session.callers++;
    if (session.is_over) {
        session.callers--;
        return false;
    }
    return true;
}

int hr_cufile_enter(const struct hr_context *context, struct hr_cufile_scope *scope)
{
    if (!hr_cufile_try_enter(scope)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "cuFile cannot be used after a fork or during exit");
    }
    int rc = hr_context_enter(context, &scope->context);
    scope->has_context = rc == 0;
    if (rc < 0) {
        hr_cufile_leave(scope);
    }
    return rc;
}

void hr_cufile_leave(struct hr_cufile_scope *scope)
{
    if (scope->has_context) {
        hr_context_leave(&scope->context);
    }
    session.callers--;
}

int hr_cufile_fail(const char *deed, int code, const char *complaint)
{
    /* Some calls pass an errno through, with either sign. */
    code = abs(code);
    const char *text = IS_CUFILE_ERR(code) ? CUFILE_ERRSTR(code) : hr_errno_text(code);
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "cuFile %s %s (error %d: %s%s%s)",
                   hr_cufile.version_name, deed, code, text,
                   *complaint != '\0' ? "; its log says: " : "", complaint);
}

static int open_driver(void)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    /* cuFile would print its own complaint on the terminal. */
    int rc = platform->config_error.code < 0 ? hr_error_restore(&platform->config_error)
                                             : hr_cufile_load();
    if (rc < 0) {
        return rc;
    }
    guard_exit();
    bool is_shared = hr_cufile.cuFileUseCount != NULL && hr_cufile.cuFileUseCount() > 0;
    if (!is_shared) {
        hr_cufile_log_redirect(&platform->config);
        hr_evidence_prepare();
    }
    char complaint[160];
    hr_cufile_log_begin();
    CUfileOpError result = hr_cufile.cuFileDriverOpen().err;
    hr_cufile_log_end(complaint, sizeof complaint);
    hr_cufile_log_restore();
    guard_exit();
    if (result != CU_FILE_SUCCESS && result != CU_FILE_DRIVER_ALREADY_OPEN) {
        return hr_cufile_fail("did not start", (int)result, complaint);
    }
    session.has_reference = result == CU_FILE_SUCCESS && hr_cufile.cuFileDriverClose_v2 != NULL;
    hr_evidence_start();
    hr_log(HR_LOG_INFO, "%s cuFile %s from %s", is_shared ? "sharing" : "opened",
           hr_cufile.version_name, hr_cufile.path);
    return 0;
}

static void open_once(void)
{
    if (open_driver() < 0) {
        hr_error_save(&session.refusal);
        hr_log(HR_LOG_WARNING, "%s", session.refusal.cause);
    } else {
        session.is_open = true;
    }
}

/* Without a current context, cuFileDriverOpen fails or never returns. */
int hr_cufile_open(const struct hr_context *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (session.is_open) {
        return 0;
    }
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    pthread_once(&once, open_once);
    hr_cufile_leave(&scope);
    return session.is_open ? 0 : hr_error_restore(&session.refusal);
}

bool hr_cufile_is_open(void)
{
    return session.is_open;
}

static bool get_properties(CUfileDrvProps_t *properties)
{
    /* The call takes no size, and cuFile's structs have grown before. */
    union {
        CUfileDrvProps_t as_built;
        char bytes[HR_KIB];
    } room = {.bytes = {0}};
    struct hr_cufile_scope scope;
    if (hr_cufile.cuFileDriverGetProperties == NULL || !hr_cufile_try_enter(&scope)) {
        return false;
    }
    bool is_known = hr_cufile.cuFileDriverGetProperties(&room.as_built).err == CU_FILE_SUCCESS;
    hr_cufile_leave(&scope);
    *properties = room.as_built;
    return is_known;
}

bool hr_cufile_lists_dma(void)
{
    CUfileDrvProps_t properties;
    struct hr_cufile_scope scope;
    if (!get_properties(&properties) || properties.nvfs.major_version != 0 ||
        properties.nvfs.dstatusflags != 0 || !hr_cufile_try_enter(&scope)) {
        return true;
    }
    int paths = 0;
    bool has_more = hr_cufile.cuFileDriverGetP2PFlags != NULL;
    for (int kind = 0; has_more && paths == 0 && kind < STORAGE_KINDS; kind++) {
        has_more = hr_cufile.cuFileDriverGetP2PFlags(kind, &paths).err == CU_FILE_SUCCESS;
    }
    hr_cufile_leave(&scope);
    return paths != 0;
}

bool hr_cufile_may_stage(void)
{
    CUfileDrvProps_t properties;
    return !get_properties(&properties) ||
           (properties.nvfs.dcontrolflags & 1U << CU_FILE_ALLOW_COMPAT_MODE) != 0;
}
