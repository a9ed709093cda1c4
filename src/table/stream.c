/* Lends batches of tables as Arrow streams. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/sized.h"
#include "headrace/io.h"
#include "table/table.h"

struct loan {
    hr_batches batches;
    bool has_ended;
    int failure; /* an errno, or 0 */
    char *message;
};

/* Arrow's consumers take EINVAL for bad data, and any code that they do not know for I/O. */
static int fail(struct loan *loan, int rc, const char *message)
{
    free(loan->message);
    loan->message = message != NULL ? strdup(message) : NULL;
    loan->failure = rc == -EBADMSG ? EINVAL : -rc;
    return loan->failure;
}

static int lend_schema(struct loan *loan, struct ArrowSchema *schema)
{
    int rc = hr_table_export(loan->batches.schema, HR_ALL_COLUMNS, schema, NULL);
    return rc < 0 ? fail(loan, rc, hr_last_error()->message) : 0;
}

/* At the end, the array is left released. */
static int lend_next(struct loan *loan, bool wants_host, struct ArrowDeviceArray *array)
{
    memset(array, 0, sizeof *array);
    if (loan->has_ended || loan->failure != 0) {
        return loan->failure;
    }
    hr_table *table = NULL;
    const char *message = NULL;
    int rc = loan->batches.next(loan->batches.user_data, &table, &message);
    if (rc != 0) {
        loan->has_ended = true;
        return rc < 0 ? fail(loan, rc, message) : 0;
    }
    hr_table *copy = NULL;
    rc = wants_host ? hr_table_to_host(table, &copy) : 0;
    if (rc == 0) {
        rc = hr_table_export(wants_host ? copy : table, HR_ALL_COLUMNS, NULL, array);
    }
    rc = rc < 0 ? fail(loan, rc, hr_last_error()->message) : 0;
    hr_table_free(copy);
    hr_table_free(table);
    return rc;
}

static void end_loan(struct loan *loan)
{
    if (loan->batches.release != NULL) {
        loan->batches.release(loan->batches.user_data);
    }
    hr_table_free(loan->batches.schema);
    free(loan->message);
    free(loan);
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *schema)
{
    return lend_schema(stream->private_data, schema);
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *array)
{
    struct ArrowDeviceArray lent;
    int code = lend_next(stream->private_data, true, &lent);
    *array = lent.array;
    return code;
}

static const char *get_last_error(struct ArrowArrayStream *stream)
{
    return ((const struct loan *)stream->private_data)->message;
}

static void release(struct ArrowArrayStream *stream)
{
    end_loan(stream->private_data);
    stream->release = NULL;
}

static int get_device_schema(struct ArrowDeviceArrayStream *stream, struct ArrowSchema *schema)
{
    return lend_schema(stream->private_data, schema);
}

static int get_next_on_device(struct ArrowDeviceArrayStream *stream, struct ArrowDeviceArray *array)
{
    return lend_next(stream->private_data, false, array);
}

static const char *get_last_device_error(struct ArrowDeviceArrayStream *stream)
{
    return ((const struct loan *)stream->private_data)->message;
}

static void release_on_device(struct ArrowDeviceArrayStream *stream)
{
    end_loan(stream->private_data);
    stream->release = NULL;
}

int hr_batches_export(const hr_batches *batches, struct ArrowArrayStream *stream,
                      struct ArrowDeviceArrayStream *device_stream)
{
    hr_batches own;
    int rc = hr_sized_read(&hr_sized_batches, batches, &own);
    if (rc < 0) {
        return rc;
    }
    if (own.schema == NULL || own.next == NULL || (stream == NULL) == (device_stream == NULL)) {
        return hr_fail_argument("an Arrow stream needs a schema, its batches and one place");
    }
    struct loan *loan = malloc(sizeof *loan);
    if (loan == NULL) {
        return hr_fail_no_memory();
    }
    *loan = (struct loan){.batches = own};
    hr_table_retain(own.schema);
    if (stream != NULL) {
        *stream = (struct ArrowArrayStream){get_schema, get_next, get_last_error, release, loan};
    } else {
        *device_stream =
            (struct ArrowDeviceArrayStream){own.device >= 0 ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU,
                                            get_device_schema,
                                            get_next_on_device,
                                            get_last_device_error,
                                            release_on_device,
                                            loan};
    }
    return 0;
}

/* The stream's reference to its schema keeps the table alive. */
static int give_once(void *slot, hr_table **table, const char **message)
{
    (void)message;
    hr_table *own = *(hr_table **)slot;
    *(hr_table **)slot = NULL;
    *table = own != NULL ? hr_table_retain(own) : NULL;
    return own != NULL ? 0 : HR_END;
}

int hr_table_export_stream(hr_table *table, struct ArrowArrayStream *stream)
{
    if (table == NULL || stream == NULL || table->device != HR_DEVICE_HOST) {
        return hr_fail_argument("an Arrow stream needs a table in host memory");
    }
    hr_table **slot = (hr_table **)malloc(sizeof *slot);
    if (slot == NULL) {
        return hr_fail_no_memory();
    }
    *slot = table;
    hr_batches batches = {sizeof batches, table, give_once, free, (void *)slot, HR_DEVICE_HOST};
    int rc = hr_batches_export(&batches, stream, NULL);
    if (rc < 0) {
        free((void *)slot);
    }
    return rc;
}
