/* The options of Parquet and ORC. Their text belongs to the call's tuples, which cannot change. */
#include "native.h"

static bool parse_values(PyObject *tuple, hr_condition *condition)
{
    hr_literal *values = allocate_items(tuple, sizeof *values, &condition->value_count);
    condition->values = values;
    bool is_good = values != NULL;
    for (size_t i = 0; is_good && i < condition->value_count; i++) {
        int kind = 0;
        Py_ssize_t length = 0;
        is_good = PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "iy#", &kind,
                                   &values[i].text, &length);
        values[i].kind = (hr_literal_kind)kind;
        values[i].length = (size_t)length;
    }
    return is_good;
}

static bool parse_filters(PyObject *tuple, hr_columnar_options *columnar)
{
    hr_condition *filters = allocate_items(tuple, sizeof *filters, &columnar->filter_count);
    columnar->filters = filters;
    bool is_good = filters != NULL;
    for (size_t i = 0; is_good && i < columnar->filter_count; i++) {
        int comparison = 0;
        PyObject *values;
        is_good =
            PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "siIO", &filters[i].column,
                             &comparison, &filters[i].alternative, &values) &&
            parse_values(values, &filters[i]);
        filters[i].comparison = (hr_comparison)comparison;
    }
    return is_good;
}

static bool parse_parts(PyObject *tuple, hr_columnar_options *columnar)
{
    size_t count;
    hr_part *parts = allocate_items(tuple, sizeof *parts, &count);
    columnar->parts = parts;
    bool is_good = parts != NULL;
    for (size_t i = 0; is_good && i < count; i++) {
        is_good =
            PyArg_ParseTuple(PyTuple_GetItem(tuple, (Py_ssize_t)i), "yKKK", &parts[i].folders,
                             &parts[i].file_size, &parts[i].first_group, &parts[i].group_count);
    }
    return is_good;
}

static bool parse_options(PyObject *tuple, hr_columnar_options *columnar)
{
    PyObject *columns;
    PyObject *filters;
    PyObject *parts = NULL;
    return PyArg_ParseTuple(tuple, "OOKzK|Oy#", &columns, &filters, &columnar->batch_bytes,
                            &columnar->timestamp_unit, &columnar->flags, &parts, &columnar->layout,
                            &columnar->layout_size) &&
           (parts == NULL || parse_parts(parts, columnar)) &&
           parse_texts(columns, &columnar->columns, &columnar->column_count) &&
           parse_filters(filters, columnar);
}

static void free_options(const hr_columnar_options *columnar)
{
    for (size_t i = 0; i < columnar->filter_count; i++) {
        PyMem_Free((void *)columnar->filters[i].values);
    }
    PyMem_Free((void *)columnar->filters);
    PyMem_Free((void *)columnar->columns);
    PyMem_Free((void *)columnar->parts);
}

static int start_parquet(struct table_start *job, const hr_options *options, hr_report *report)
{
    return job->scanner != NULL ? hr_scan_parquet(job->inputs.items, job->inputs.count, job->device,
                                                  job->format, options, &job->scanner->columnar)
                                : hr_read_parquet(job->inputs.items, job->inputs.count, job->device,
                                                  job->format, options, &job->table, report);
}

static int start_orc(struct table_start *job, const hr_options *options, hr_report *report)
{
    return job->scanner != NULL ? hr_scan_orc(job->inputs.items, job->inputs.count, job->device,
                                              job->format, options, &job->scanner->columnar)
                                : hr_read_orc(job->inputs.items, job->inputs.count, job->device,
                                              job->format, options, &job->table, report);
}

static PyObject *start(PyObject *arguments, table_starter *starter)
{
    hr_columnar_options columnar = HR_COLUMNAR_OPTIONS_INIT;
    PyObject *request;
    PyObject *options;
    int is_scan;
    PyObject *result = PyArg_ParseTuple(arguments, "OOp", &request, &options, &is_scan) &&
                               parse_options(options, &columnar)
                           ? start_table(request, is_scan, starter, &columnar)
                           : NULL;
    free_options(&columnar);
    return result;
}

static PyObject *parquet(PyObject *module, PyObject *arguments)
{
    (void)module;
    return start(arguments, start_parquet);
}

static PyObject *orc(PyObject *module, PyObject *arguments)
{
    (void)module;
    return start(arguments, start_orc);
}

static PyObject *describe_parts(const hr_part *parts, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list != NULL && i < count; i++) {
        PyObject *item =
            Py_BuildValue("y(yKKK)", parts[i].path, parts[i].folders, parts[i].file_size,
                          parts[i].first_group, parts[i].group_count);
        if (item == NULL || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *next_parts(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct scanner *scanner;
    struct call call = {.options = HR_OPTIONS_INIT};
    struct outcome outcome;
    if (!convert_scanner(capsule, (void *)&scanner) || !begin_outcome(&call, false, &outcome)) {
        return NULL;
    }
    const hr_part *parts = NULL;
    size_t count = 0;
    int rc = hr_scan_next_parts(scanner->columnar, &call.options, &parts, &count);
    PyObject *report = end_outcome(&call, &outcome, rc, Py_Ellipsis);
    if (report == NULL) {
        return NULL;
    }
    Py_DECREF(report);
    return describe_parts(parts, count);
}

static PyObject *scan_layout(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct scanner *scanner;
    if (!convert_scanner(capsule, (void *)&scanner)) {
        return NULL;
    }
    size_t size;
    const char *layout = hr_scan_layout(scanner->columnar, &size);
    return PyBytes_FromStringAndSize(layout, (Py_ssize_t)size);
}

PyMethodDef columnar_methods[] = {
    {"next_parts", next_parts, METH_O, NULL},
    {"scan_layout", scan_layout, METH_O, NULL},
    {"start_parquet", parquet, METH_VARARGS, NULL},
    {"start_orc", orc, METH_VARARGS, NULL},
    {0},
};
