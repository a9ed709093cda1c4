/* A write to a URL's handle, which replaces the whole object with one buffer. */
#include "engine/accept.h"
#include "engine/request.h"
#include "routes/upload/upload.h"
#include "source/mirrors.h"

struct put {
    hr_file *file;
    struct hr_snapshot_item item;
    bool has_run;
    struct hr_saved_error error;
};

static int accept_put(struct hr_call *call, const struct hr_arguments *arguments, struct put *put)
{
    *put = (struct put){.file = arguments->file,
                        .item = {.data = arguments->buffer, .nbytes = arguments->size}};
    int rc = hr_call_init(call, HR_WRITE, arguments->options);
    if (rc < 0) {
        return rc;
    }
    if (call->options.on_outcome != NULL) {
        return hr_fail_argument("this call takes no on_outcome");
    }
    if (arguments->offset != 0 || arguments->has_ranges) {
        return hr_fail_argument("an object is written whole, by one write at offset 0");
    }
    return hr_call_follow(call, arguments->buffer, arguments->size, NULL, &put->item.context);
}

static int run_put(struct hr_call *call, struct put *put)
{
    struct hr_mirrors *mirrors = put->file->mirrors;
    struct hr_upload upload = {
        .object = mirrors->items[0].object, .items = &put->item, .item_count = 1, .commits = true};
    int rc = hr_call_await_streams(call);
    rc = rc < 0 ? rc : hr_upload_run(call, &upload);
    if (rc == 0) {
        mirrors->size = put->item.nbytes;
    } else {
        hr_error_save(&put->error);
    }
    put->has_run = true;
    return rc;
}

int hr_put(const struct hr_arguments *arguments, hr_report *report)
{
    struct hr_call call;
    struct put put;
    int rc = accept_put(&call, arguments, &put);
    rc = rc != 0 ? rc : run_put(&call, &put);
    return hr_call_end(&call, rc, report) < 0 ? hr_fail_during("write", arguments->file->path) : 0;
}

static int finish_put(struct hr_call *call, void *argument)
{
    struct put *put = argument;
    if (!put->has_run) {
        run_put(call, put);
    }
    hr_close(put->file);
    int rc = put->error.code < 0 ? hr_error_restore(&put->error) : 0;
    free(put);
    return rc;
}

int hr_submit_put(const struct hr_arguments *arguments, hr_request **request)
{
    struct hr_call call;
    struct put accepted;
    int rc = accept_put(&call, arguments, &accepted);
    struct put *put = rc == 0 ? malloc(sizeof *put) : NULL;
    if (put != NULL) {
        *put = accepted;
        /* The stream's later work cannot overtake an upload that is over. */
        if ((call.options.flags & HR_STREAM_ORDERED) != 0 && call.streams.count > 0) {
            hr_tally_remark(&call.tally,
                            "The submit kept its stream's order by blocking: the file is remote.");
            run_put(&call, put);
        }
        hr_file_retain(put->file);
        rc = hr_call_submit(&call, put->file->path, (struct hr_call_task){finish_put, NULL, put},
                            request);
        if (rc == 0) {
            return 0;
        }
        hr_close(put->file);
        free(put);
    }
    hr_call_end(&call, rc < 0 ? rc : hr_fail_no_memory(), NULL);
    return hr_fail_during("write", arguments->file->path);
}
