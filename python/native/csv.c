/* The options of CSV, and what Dask asks of its scans. */
#include "native.h"

/* The text in these belongs to the call's arguments, which are tuples and so cannot change. */
static bool parse_columns(PyObject *tuple, const hr_csv_column **columns, size_t *count)
{
    if (tuple == Py_None) {
        return true;
    }
    hr_csv_column *items = allocate_items(tuple, sizeof *items, count);
    *columns = items;
    bool is_good = items != NULL;
    for (size_t i = 0; is_good && i < *count; i++) {
        Py_ssize_t position = 0;
        is_good = PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "znz", &items[i].name,
                                   &position, &items[i].type);
        items[i].position = (size_t)position;
    }
    return is_good;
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

static int start(struct table_start *job, const hr_options *options, hr_report *report)
{
    return job->scanner != NULL
               ? hr_csv_open_inputs(job->inputs.items, job->inputs.count, job->device, job->format,
                                    options, &job->scanner->csv)
               : hr_read_csv_inputs(job->inputs.items, job->inputs.count, job->device, job->format,
                                    options, &job->table, report);
}

static PyObject *start_csv(PyObject *module, PyObject *arguments)
{
    (void)module;
    hr_csv_options csv = HR_CSV_OPTIONS_INIT;
    PyObject *request;
    PyObject *options;
    int is_scan;
    PyObject *result = PyArg_ParseTuple(arguments, "OOp", &request, &options, &is_scan) &&
                               parse_options(options, &csv)
                           ? start_table(request, is_scan, start, &csv)
                           : NULL;
    free_options(&csv);
    return result;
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
    for (size_t i = 0; is_good && (file = hr_csv_file_at(scanner->csv, i)) != NULL; i++) {
        PyObject *path =
            file->path != NULL ? PyUnicode_DecodeFSDefault(file->path) : Py_NewRef(Py_None);
        is_good = append_new(
            files, Py_BuildValue("NKy#O", path, (unsigned long long)file->size,
                                 (const char *)file->has_column,
                                 (Py_ssize_t)hr_table_column_count(hr_csv_schema(scanner->csv)),
                                 file->has_header ? Py_True : Py_False));
    }
    const char *reading;
    for (size_t i = 0; is_good && (reading = hr_csv_reading(scanner->csv, i)) != NULL; i++) {
        is_good = append_new(readings, PyUnicode_FromString(reading));
    }
    PyObject *result = is_good ? PyTuple_Pack(2, files, readings) : NULL;
    Py_XDECREF(files);
    Py_XDECREF(readings);
    return result;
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
    int rc = hr_csv_probe(scanner->csv, start, end, &call.options, &cuts);
    PyObject *report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    if (report == NULL) {
        return NULL;
    }
    Py_DECREF(report);
    return Py_BuildValue("(Ki)(Ki)", (unsigned long long)cuts.last[0], cuts.ends_in_quotes[0],
                         (unsigned long long)cuts.last[1], cuts.ends_in_quotes[1]);
}

PyMethodDef csv_methods[] = {
    {"start_csv", start_csv, METH_VARARGS, NULL},
    {"describe_csv", describe_csv, METH_O, NULL},
    {"probe_csv", probe_csv, METH_VARARGS, NULL},
    {0},
};
