/* Reads and scans tables of any format. Only one generator, and so one thread, has each scan. */
#include "native.h"

#define SCAN_CAPSULE "headrace.scan"

void *allocate_items(PyObject *tuple, size_t item_size, size_t *count)
{
    Py_ssize_t size = PyTuple_Size(tuple);
    void *items = size >= 0 ? PyMem_Calloc((size_t)size + 1, item_size) : NULL;
    if (size >= 0 && items == NULL) {
        PyErr_NoMemory();
    }
    *count = items != NULL ? (size_t)size : 0;
    return items;
}

bool parse_texts(PyObject *tuple, const char *const **texts, size_t *count)
{
    if (tuple == Py_None) {
        return true;
    }
    const char **items = (const char **)allocate_items(tuple, sizeof *items, count);
    *texts = items;
    bool is_good = items != NULL;
    for (size_t i = 0; is_good && i < *count; i++) {
        is_good = PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &items[i]);
    }
    return is_good;
}

/* Returns the report. */
static PyObject *start(PyObject *request, table_starter *starter, struct table_start *job)
{
    struct call call = {.options = HR_OPTIONS_INIT};
    const char *device_text;
    PyObject *sources;
    struct outcome outcome;
    PyObject *report = NULL;
    if (PyArg_ParseTuple(request, "O!zO&O&", &PyTuple_Type, &sources, &device_text,
                         convert_override, &call.options.override, convert_remote,
                         &call.options.remote) &&
        parse_inputs(sources, &job->inputs) && begin_outcome(&call, false, &outcome)) {
        int rc = hr_device_parse(device_text, &job->device);
        if (rc == 0) {
            rc = starter(job, &call.options, &outcome.report);
        }
        report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    }
    free_inputs(&job->inputs);
    return report;
}

static PyObject *with_report(hr_table *table, PyObject *report)
{
    if (report == NULL) {
        hr_table_free(table);
        return NULL;
    }
    return Py_BuildValue("NN", adopt_table(table), report);
}

static void destroy(struct scanner *scanner)
{
    PyThreadState *thread = PyEval_SaveThread();
    hr_csv_close(scanner->csv);
    hr_scan_close(scanner->columnar);
    PyEval_RestoreThread(thread);
    Py_DECREF(scanner->request);
    PyMem_Free(scanner);
}

static void free_scan(PyObject *capsule)
{
    destroy(PyCapsule_GetPointer(capsule, SCAN_CAPSULE));
}

int convert_scanner(PyObject *capsule, void *scanner)
{
    return (*(struct scanner **)scanner = PyCapsule_GetPointer(capsule, SCAN_CAPSULE)) != NULL;
}

static PyObject *open_scan(PyObject *request, table_starter *starter, struct table_start *job)
{
    struct scanner *scanner = PyMem_Calloc(1, sizeof *scanner);
    if (scanner == NULL) {
        return PyErr_NoMemory();
    }
    scanner->request = Py_NewRef(request);
    job->scanner = scanner;
    PyObject *report = start(request, starter, job);
    PyObject *capsule = report != NULL ? PyCapsule_New(scanner, SCAN_CAPSULE, free_scan) : NULL;
    Py_XDECREF(report);
    if (capsule == NULL) {
        destroy(scanner);
        return NULL;
    }
    bool is_csv = scanner->csv != NULL;
    hr_table *schema = is_csv ? hr_csv_schema(scanner->csv) : hr_scan_schema(scanner->columnar);
    return Py_BuildValue("NNi", capsule, adopt_table(hr_table_retain(schema)),
                         is_csv ? hr_csv_device(scanner->csv) : hr_scan_device(scanner->columnar));
}

PyObject *start_table(PyObject *request, bool is_scan, table_starter *starter, const void *format)
{
    struct table_start job = {.format = format};
    if (is_scan) {
        return open_scan(request, starter, &job);
    }
    PyObject *report = start(request, starter, &job);
    return with_report(job.table, report);
}

static PyObject *next_batch(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct scanner *scanner;
    struct call call = {.options = HR_OPTIONS_INIT};
    struct outcome outcome;
    if (!convert_scanner(capsule, (void *)&scanner) || !begin_outcome(&call, false, &outcome)) {
        return NULL;
    }
    hr_table *table = NULL;
    int rc = scanner->csv != NULL
                 ? hr_csv_next(scanner->csv, &call.options, &table, &outcome.report)
                 : hr_scan_next(scanner->columnar, &call.options, &table, &outcome.report);
    PyObject *report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    if (report != NULL && rc == HR_END) {
        Py_DECREF(report);
        Py_RETURN_NONE;
    }
    return with_report(table, report);
}

PyMethodDef scan_methods[] = {{"next_batch", next_batch, METH_O, NULL}, {0}};
