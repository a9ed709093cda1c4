#include "base/sized.h"

#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "headrace/columnar.h"
#include "headrace/csv.h"
#include "headrace/explain.h"
#include "headrace/pack.h"
#include "headrace/ranges.h"
#include "headrace/remote.h"
#include "headrace/tensors.h"

/* Anything larger is uninitialised memory, and must not decide how far we read. */
#define MAX_SIZE (64 * HR_KIB)

/* `last` is the member that the struct ended with when it was introduced. It never changes. */
#define END_OF(type, last) (offsetof(type, last) + sizeof(__typeof__(((type *)NULL)->last)))
/* NOLINTNEXTLINE(bugprone-macro-parentheses): an initialiser cannot have them. */
#define INPUT(type, init, last) {#type, #init, END_OF(type, last), sizeof(type), &(const type)init}
#define OUTPUT(type, init, last) {#type, #init, END_OF(type, last), sizeof(type), NULL}

const struct hr_sized_type hr_sized_batches = INPUT(hr_batches, HR_BATCHES_INIT, device);
const struct hr_sized_type hr_sized_columnar_options =
    INPUT(hr_columnar_options, HR_COLUMNAR_OPTIONS_INIT, layout_size);
const struct hr_sized_type hr_sized_contents = INPUT(hr_contents, HR_CONTENTS_INIT, flags);
const struct hr_sized_type hr_sized_csv_options = INPUT(hr_csv_options, HR_CSV_OPTIONS_INIT, end);
const struct hr_sized_type hr_sized_explanation =
    OUTPUT(hr_explanation, HR_EXPLANATION_INIT, reasons);
const struct hr_sized_type hr_sized_file_list = INPUT(hr_file_list, HR_FILE_LIST_INIT, failed);
const struct hr_sized_type hr_sized_input = INPUT(hr_input, HR_INPUT_INIT, user_data);
const struct hr_sized_type hr_sized_options = INPUT(hr_options, HR_OPTIONS_INIT, on_outcome);
const struct hr_sized_type hr_sized_pack_summary =
    OUTPUT(hr_pack_summary, HR_PACK_SUMMARY_INIT, destination_bytes);
const struct hr_sized_type hr_sized_ranges = INPUT(hr_ranges, HR_RANGES_INIT, counts);
const struct hr_sized_type hr_sized_replica = INPUT(hr_replica, HR_REPLICA_INIT, user_data);
const struct hr_sized_type hr_sized_report = OUTPUT(hr_report, HR_REPORT_INIT, reasons);
const struct hr_sized_type hr_sized_tensor = INPUT(hr_tensor, HR_TENSOR_INIT, stream);
const struct hr_sized_type hr_sized_tensor_read = INPUT(hr_tensor_read, HR_TENSOR_READ_INIT, flags);

static size_t size_of(const void *sized)
{
    size_t size;
    memcpy(&size, sized, sizeof size);
    return size;
}

/* Copies the first `end` bytes, except for the size. */
static void copy_members(void *to, const void *from, size_t end)
{
    memcpy((char *)to + sizeof(size_t), (const char *)from + sizeof(size_t), end - sizeof(size_t));
}

int hr_sized_check(const struct hr_sized_type *type, const void *given)
{
    if (given == NULL) {
        return hr_fail_argument("the %s is NULL", type->name);
    }
    if (size_of(given) < type->first_size || size_of(given) > MAX_SIZE) {
        return hr_fail_argument("the %s was not started with %s", type->name, type->initialiser);
    }
    return 0;
}

int hr_sized_read(const struct hr_sized_type *type, const void *given, void *copy)
{
    memcpy(copy, type->defaults, type->size);
    int rc = hr_sized_check(type, given);
    if (rc < 0) {
        return rc;
    }
    /* Ignoring what a newer program asks for could break an ordering that it relies on. */
    for (size_t at = type->size; at < size_of(given); at++) {
        if (((const char *)given)[at] != 0) {
            return hr_fail_argument("the %s is from newer headers, and sets a member at byte %zu "
                                    "that version %s lacks",
                                    type->name, at, HR_VERSION);
        }
    }
    copy_members(copy, given, hr_min(type->size, size_of(given)));
    return 0;
}

int hr_sized_read_at(const struct hr_sized_type *type, const void *array, size_t index, void *copy)
{
    int rc = hr_sized_check(type, array);
    if (rc < 0) {
        return rc;
    }
    const char *element = (const char *)array + (index * size_of(array));
    if (size_of(element) != size_of(array)) {
        return hr_fail_argument("%s %zu was not started with %s, as the first was", type->name,
                                index, type->initialiser);
    }
    return hr_sized_read(type, element, copy);
}

void hr_sized_write(const struct hr_sized_type *type, const void *copy, void *given)
{
    copy_members(given, copy, hr_min(type->size, size_of(given)));
}
