/* What surrounds a checkpoint's read or save, which either blocks or is submitted. */
#include "native.h"

bool begin_outcome(struct call *call, bool is_submit, struct outcome *outcome)
{
    /* Allocated first, so that nothing can fail between the submit and the holding of its memory.
     */
    *outcome = (struct outcome){.pending = is_submit ? pending_request_new() : NULL,
                                .report = HR_REPORT_INIT};
    if (is_submit && outcome->pending == NULL) {
        return false;
    }
    /* Nobody would wait for a write from a late exit handler. */
    outcome->must_wait = call->is_write && has_shut_down();
    call->progress = call->progress != Py_None ? call->progress : NULL;
    call->options.on_complete = note_completion;
    begin_blocking(call);
    return true;
}

PyObject *end_outcome(const struct call *call, const struct outcome *outcome, int rc,
                      PyObject *path)
{
    if (outcome->request != NULL && outcome->must_wait) {
        hr_request_wait(outcome->request, HR_FOREVER, NULL);
    }
    PyEval_RestoreThread(call->thread);
    /* An exception from on_progress has cancelled the call, or cut short what follows a commit. */
    if (rc < 0 || (outcome->request == NULL && PyErr_Occurred())) {
        PyMem_Free(outcome->pending);
        return after_logging(
            PyErr_Occurred() ? NULL : raise_last_error(call->is_write ? "write" : "read", path));
    }
    return outcome->request != NULL ? pending_request_adopt(outcome->pending, outcome->request,
                                                            call->memory, path, call->is_write)
                                    : after_logging(report_to_tuple(&outcome->report));
}
