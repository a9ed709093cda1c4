#include "formats/csv/remarks.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "formats/csv/excerpt.h"
#include "headrace/remote.h"

#define MAX_SENTENCE 400
#define MAX_SIZE 4096

/* A long path is cut at its start, since its end tells it from the others. */
static struct hr_excerpt name_of_file(const char *path)
{
    const size_t most = 60;
    char shown[PATH_MAX];
    hr_redact(path, shown, sizeof shown);
    const char *start = shown;
    for (const char *slash; strlen(start) > most && (slash = strchr(start, '/')) != NULL;) {
        start = slash + 1;
    }
    return hr_excerpt_of(start);
}

void hr_csv_remark(struct hr_csv_remarks *remarks, const char *file, const char *format, ...)
{
    char sentence[MAX_SENTENCE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    struct hr_text *text = &remarks->text;
    if (text->data != NULL && strstr(text->data, sentence) != NULL) {
        return;
    }
    if (file != NULL) {
        hr_text_format(text, "First in %s: ", name_of_file(file).text);
    }
    hr_text_format(text, "%s\n", sentence);
}

void hr_csv_remark_on_column(struct hr_csv_remarks *remarks, const char *name, const char *format,
                             ...)
{
    if (remarks->is_full) {
        return;
    }
    char rest[MAX_SENTENCE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rest, sizeof rest, format, arguments);
    va_end(arguments);
    hr_csv_remark(remarks, NULL, "Column %s %s", hr_excerpt_of(name).text, rest);
    remarks->is_full = remarks->text.length > MAX_SIZE;
    if (remarks->is_full) {
        hr_csv_remark(remarks, NULL, "Nothing is said of further columns.");
    }
}
