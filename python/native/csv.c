/* Reads and scans CSV. Only one generator has each scan, so only one thread uses it. */
#include "native.h"

#define SCAN_CAPSULE "headrace.scan"

struct scanner {
    hr_csv_scan *scan;
    PyObject *inputs; /* what the scan reads from */
};

/* The text in these belongs to the call's arguments, which are tuples and so cannot change. */
static bool parse_texts(PyObject *tuple, const char *const **texts, size_t *count)
{
    Py_ssize_t size = tuple != Py_None ? PyTuple_Size(tuple) : 0;
    if (tuple == Py_None || size < 0) {
        return size == 0;
    }
    const char **items = (const char **)PyMem_Calloc((size_t)size + 1, sizeof *items);
    *texts = items;
    *count = (size_t)size;
    if (items == NULL) {
        PyErr_NoMemory();
        return false;
    }
    bool is_good = true;
    for (Py_ssize_t i = 0; is_good && i < size; i++) {
        is_good = PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &items[i]);
    }
    return is_good;
}

static bool parse_columns(PyObject *tuple, const hr_csv_column **columns, size_t *count)
{
    Py_ssize_t size = tuple != Py_None ? PyTuple_Size(tuple) : 0;
    if (tuple == Py_None || size < 0) {
        return size == 0;
    }
    hr_csv_column *items = PyMem_Calloc((size_t)size + 1, sizeof *items);
    *columns = items;
    *count = (size_t)size;
    if (items == NULL) {
        PyErr_NoMemory();
        return false;
    }
    for (Py_ssize_t i = 0; i < size; i++) {
        Py_ssize_t position;
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "znz", &items[i].name, &position,
                              &items[i].type)) {
            return false;
        }
        items[i].position = (size_t)position;
    }
    return true;
}

static bool parse_options(PyObject *tuple, hr_csv_options *csv)
{
    PyObject *names;
    PyObject *columns;
    PyObject *types;
    PyObject *nulls;
    return PyArg_ParseTuple(tuple, "iiiiiiiiiiLzKOOOzOKKKKKIi", &csv->delimiter, &csv->quote,
                            &csv->comment, &csv->decimal, &csv->thousands, &csv->header,
                            &csv->trailing_separator, &csv->skip_spaces, &csv->keep_blank_lines,
                            &csv->day_first, &csv->skip_rows, &csv->encoding, &csv->flags, &names,
                            &columns, &types, &csv->default_type, &nulls, &csv->sample_bytes,
                            &csv->batch_bytes, &csv->start, &csv->end, &csv->nrows,
                            &csv->skip_footer, &csv->escape) &&
           parse_texts(names, &csv->names, &csv->name_count) &&
           parse_columns(columns, &csv->columns, &csv->column_count) &&
           parse_columns(types, &csv->types, &csv->type_count) &&
           parse_texts(nulls, &csv->null_values, &csv->null_value_count);
}

static void free_options(const hr_csv_options *csv)
{
    PyMem_Free((void *)csv->names);
    PyMem_Free((void *)csv->columns);
    PyMem_Free((void *)csv->types);
    PyMem_Free((void *)csv->null_values);
}

/* Reads into `*table`, or else opens `*scan`. Returns the report. */
static PyObject *start(PyObject *arguments, hr_table **table, struct scanner *scanner)
{
    struct call call = {.options = HR_OPTIONS_INIT};
    hr_csv_options csv = HR_CSV_OPTIONS_INIT;
    const char *device_text;
    PyObject *sources;
    PyObject *options;
    struct inputs inputs = {0};
    struct outcome outcome;
    PyObject *report = NULL;
    if (PyArg_ParseTuple(arguments, "O!zO!O&O&", &PyTuple_Type, &sources, &device_text,
                         &PyTuple_Type, &options, convert_override, &call.options.override,
                         convert_remote, &call.options.remote) &&
        parse_options(options, &csv) && parse_inputs(sources, &inputs) &&
        begin_outcome(&call, false, &outcome)) {
        int device;
        int rc = hr_device_parse(device_text, &device);
        if (rc == 0) {
            rc = table != NULL ? hr_read_csv_inputs(inputs.items, inputs.count, device, &csv,
                                                    &call.options, table, &outcome.report)
                               : hr_csv_open_inputs(inputs.items, inputs.count, device, &csv,
                                                    &call.options, &scanner->scan);
        }
        report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
        if (scanner != NULL) {
            scanner->inputs = Py_NewRef(sources);
        }
    }
    free_inputs(&inputs);
    free_options(&csv);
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

static PyObject *read_csv(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_table *table = NULL;
    PyObject *report = start(arguments, &table, NULL);
    return with_report(table, report);
}

static void destroy(struct scanner *scanner)
{
    PyThreadState *thread = PyEval_SaveThread();
    hr_csv_close(scanner->scan);
    PyEval_RestoreThread(thread);
    Py_XDECREF(scanner->inputs);
    PyMem_Free(scanner);
}

static void free_scan(PyObject *capsule)
{
    destroy(PyCapsule_GetPointer(capsule, SCAN_CAPSULE));
}

static int convert_scanner(PyObject *capsule, void *scanner)
{
    return (*(struct scanner **)scanner = PyCapsule_GetPointer(capsule, SCAN_CAPSULE)) != NULL;
}

static PyObject *open_csv(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct scanner *scanner = PyMem_Calloc(1, sizeof *scanner);
    if (scanner == NULL) {
        return PyErr_NoMemory();
    }
    PyObject *report = start(arguments, NULL, scanner);
    PyObject *capsule = report != NULL ? PyCapsule_New(scanner, SCAN_CAPSULE, free_scan) : NULL;
    Py_XDECREF(report);
    if (capsule == NULL) {
        destroy(scanner);
        return NULL;
    }
    return Py_BuildValue("NNi", capsule, adopt_table(hr_table_retain(hr_csv_schema(scanner->scan))),
                         hr_csv_device(scanner->scan));
}

/* Takes over `item`, which is NULL after a failure. */
static bool append_new(PyObject *list, PyObject *item)
{
    bool is_added = item != NULL && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return is_added;
}

static PyObject *describe_csv(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct scanner *scanner;
    if (!convert_scanner(capsule, (void *)&scanner)) {
        return NULL;
    }
    PyObject *files = PyList_New(0);
    PyObject *readings = PyList_New(0);
    bool is_good = files != NULL && readings != NULL;
    const hr_csv_file *file;
    for (size_t i = 0; is_good && (file = hr_csv_file_at(scanner->scan, i)) != NULL; i++) {
        PyObject *path =
            file->path != NULL ? PyUnicode_DecodeFSDefault(file->path) : Py_NewRef(Py_None);
        is_good = append_new(
            files, Py_BuildValue("NKy#O", path, (unsigned long long)file->size,
                                 (const char *)file->has_column,
                                 (Py_ssize_t)hr_table_column_count(hr_csv_schema(scanner->scan)),
                                 file->has_header ? Py_True : Py_False));
    }
    const char *reading;
    for (size_t i = 0; is_good && (reading = hr_csv_reading(scanner->scan, i)) != NULL; i++) {
        is_good = append_new(readings, PyUnicode_FromString(reading));
    }
    PyObject *result = is_good ? PyTuple_Pack(2, files, readings) : NULL;
    Py_XDECREF(files);
    Py_XDECREF(readings);
    return result;
}

static PyObject *next_csv(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct scanner *scanner;
    struct call call = {.options = HR_OPTIONS_INIT};
    struct outcome outcome;
    if (!convert_scanner(capsule, (void *)&scanner) || !begin_outcome(&call, false, &outcome)) {
        return NULL;
    }
    hr_table *table;
    int rc = hr_csv_next(scanner->scan, &call.options, &table, &outcome.report);
    PyObject *report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    if (report != NULL && rc == HR_END) {
        Py_DECREF(report);
        Py_RETURN_NONE;
    }
    return with_report(table, report);
}

static PyObject *probe_csv(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct scanner *scanner;
    unsigned long long start;
    unsigned long long end;
    struct call call = {.options = HR_OPTIONS_INIT};
    struct outcome outcome;
    if (!PyArg_ParseTuple(arguments, "O&KK", convert_scanner, &scanner, &start, &end) ||
        !begin_outcome(&call, false, &outcome)) {
        return NULL;
    }
    hr_csv_cuts cuts;
    int rc = hr_csv_probe(scanner->scan, start, end, &call.options, &cuts);
    PyObject *report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    if (report == NULL) {
        return NULL;
    }
    Py_DECREF(report);
    return Py_BuildValue("(Ki)(Ki)", (unsigned long long)cuts.last[0], cuts.ends_in_quotes[0],
                         (unsigned long long)cuts.last[1], cuts.ends_in_quotes[1]);
}

PyMethodDef csv_methods[] = {
    {"read_csv", read_csv, METH_VARARGS, NULL},   {"open_csv", open_csv, METH_VARARGS, NULL},
    {"describe_csv", describe_csv, METH_O, NULL}, {"next_csv", next_csv, METH_O, NULL},
    {"probe_csv", probe_csv, METH_VARARGS, NULL}, {0},
};
