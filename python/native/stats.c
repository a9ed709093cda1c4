/* The counters, as tuples. */
#include "native.h"

#include <headrace/stats.h>

static PyObject *histogram_to_list(const uint64_t counts[HR_HISTOGRAM_BUCKETS])
{
    PyObject *list = PyList_New(HR_HISTOGRAM_BUCKETS);
    for (int i = 0; list != NULL && i < HR_HISTOGRAM_BUCKETS; i++) {
        PyObject *count = PyLong_FromUnsignedLongLong(counts[i]);
        if (count == NULL || PyList_SetItem(list, i, count) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *row_to_tuple(const hr_stats_row *row)
{
    PyObject *sizes = histogram_to_list(row->sizes);
    PyObject *latencies = sizes != NULL ? histogram_to_list(row->latencies) : NULL;
    return Py_BuildValue("iizKKKKNN", row->device, (int)row->is_write, hr_route_name(row->route),
                         (unsigned long long)row->operations, (unsigned long long)row->errors,
                         (unsigned long long)row->nbytes, (unsigned long long)row->nanoseconds,
                         sizes, latencies);
}

static PyObject *read_stats(PyObject *module, PyObject *argument)
{
    (void)module;
    int pid;
    if (!PyArg_Parse(argument, "i", &pid)) {
        return NULL;
    }
    hr_stats *stats;
    PyThreadState *thread = PyEval_SaveThread();
    int rc = hr_stats_read(pid, &stats);
    PyEval_RestoreThread(thread);
    if (rc < 0) {
        return raise_last_error("read the counters of process", argument);
    }
    PyObject *rows = PyList_New(0);
    for (size_t i = 0; rows != NULL && hr_stats_row_at(stats, i) != NULL; i++) {
        PyObject *row = row_to_tuple(hr_stats_row_at(stats, i));
        if (row == NULL || PyList_Append(rows, row) < 0) {
            Py_CLEAR(rows);
        }
        Py_XDECREF(row);
    }
    hr_stats_free(stats);
    return rows;
}

PyMethodDef stats_methods[] = {
    {"read_stats", read_stats, METH_O, NULL},
    {0},
};
