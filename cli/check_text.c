#include "check_text.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#define LINE_WIDTH 100
#define MARGIN 11 /* the columns of a status or a label */
#define CELL_WIDTH 6

/* Spells out each byte that the terminal would obey or hide. Returns the columns that it took. */
static int print_safely(const char *text, size_t length)
{
    int columns = 0;
    for (size_t at = 0; at < length;) {
        wchar_t character;
        size_t bytes = mbrtowc(&character, text + at, length - at, &(mbstate_t){0});
        int width = bytes > 0 && bytes <= length - at ? wcwidth(character) : 0;
        if (width > 0) {
            fwrite(text + at, 1, bytes, stdout);
            columns += width;
            at += bytes;
        } else {
            columns += printf("\\x%02x", (unsigned char)text[at++]);
        }
    }
    return columns;
}

static int print_string(const char *text)
{
    return print_safely(text, strlen(text));
}

/* Goes on from `column` to the end of a paragraph, breaking lines at spaces. */
static void print_wrapped(int column, const char *text)
{
    for (const char *word = text; *word != '\0';) {
        size_t length = strcspn(word, " ");
        if (word != text && (size_t)column + 1 + length > LINE_WIDTH) {
            column = printf("\n%*s", MARGIN, "") - 1;
        } else if (word != text) {
            column += printf(" ");
        }
        column += print_safely(word, length);
        word += length + (word[length] != '\0');
    }
    putchar('\n');
}

static void print_paragraph(const char *label, const char *text)
{
    print_wrapped(printf("  %-*s", MARGIN - 2, label), text);
}

static void print_explanation(const char *label, const hr_finding *finding)
{
    print_paragraph(label, finding->meaning);
    if (finding->remedy != NULL) {
        print_wrapped(printf("%*sRemedy: ", MARGIN, ""), finding->remedy);
    }
}

static bool same_text(const char *a, const char *b)
{
    return a != NULL && b != NULL ? strcmp(a, b) == 0 : a == b;
}

/* Neighbours with the same explanation share it, under the last of them. */
static void print_finding(const hr_finding *finding, const hr_finding *next)
{
    printf("  %-*s", MARGIN - 2, hr_finding_status_name(finding->status));
    print_string(finding->subject);
    fputs(": ", stdout);
    print_string(finding->value);
    if (finding->origin != NULL && !same_text(finding->origin, finding->subject)) {
        fputs(" (", stdout);
        print_string(finding->origin);
        putchar(')');
    }
    putchar('\n');
    if (next == NULL || !same_text(next->topic, finding->topic) ||
        !same_text(next->meaning, finding->meaning) || !same_text(next->remedy, finding->remedy)) {
        print_explanation("", finding);
    }
}

/* Findings `first` to `end` are distances, a device at a time, with the GPUs in the same order. */
struct matrix {
    const hr_check_result *result;
    size_t first;
    size_t end;
    size_t columns;
    int label_width;
};

static const hr_finding *cell(const struct matrix *matrix, size_t index)
{
    return hr_check_finding(matrix->result, index);
}

static struct matrix measure_matrix(const hr_check_result *result, size_t first)
{
    struct matrix matrix = {.result = result, .first = first, .end = first};
    const hr_finding *finding;
    for (; (finding = cell(&matrix, matrix.end)) != NULL && finding->gpu != NULL; matrix.end++) {
        int width = (int)strlen(finding->subject) + 2;
        matrix.label_width = width > matrix.label_width ? width : matrix.label_width;
        matrix.columns += same_text(finding->subject, cell(&matrix, first)->subject);
    }
    return matrix;
}

static void print_row(const struct matrix *matrix, size_t first, bool is_heading)
{
    int column = printf("  ");
    column += print_string(is_heading ? "" : cell(matrix, first)->subject);
    for (size_t i = 0; i < matrix->columns; i++) {
        const hr_finding *finding = cell(matrix, first + i);
        int wanted = matrix->label_width + 2 + ((int)i * CELL_WIDTH);
        column += printf("%*s", column < wanted ? wanted - column : 1, "");
        column += print_string(is_heading ? finding->gpu : finding->value);
    }
    putchar('\n');
}

static void print_legend(const struct matrix *matrix)
{
    for (size_t i = matrix->first; i < matrix->end; i++) {
        size_t earliest = matrix->first;
        while (!same_text(cell(matrix, earliest)->value, cell(matrix, i)->value)) {
            earliest++;
        }
        if (earliest == i) {
            print_explanation(cell(matrix, i)->value, cell(matrix, i));
        }
    }
}

/* Returns the number of the finding after the distances. */
static size_t print_distances(const hr_check_result *result, size_t first)
{
    struct matrix matrix = measure_matrix(result, first);
    print_row(&matrix, first, true);
    for (size_t row = first; row < matrix.end; row += matrix.columns) {
        print_row(&matrix, row, false);
    }
    print_legend(&matrix);
    return matrix.end;
}

static void print_verdict(const hr_verdict *verdict)
{
    static const char *const summaries[] = {
        [HR_GDS_UNKNOWN] = "Whether GPUDirect Storage can work here is unknown. Headrace works "
                           "either way, by its other routes.",
        [HR_GDS_IMPOSSIBLE] = "GPUDirect Storage cannot work here. That is common, and Headrace "
                              "works without it, by its other routes.",
        [HR_GDS_POSSIBLE] = "GPUDirect Storage can work here. `headrace read FILE` shows the route "
                            "that a file really takes.",
    };
    puts("\nverdict");
    print_paragraph("", summaries[verdict->gds]);
    print_paragraph("because", verdict->reason);
    const hr_finding *first = verdict->first;
    if (first == NULL) {
        print_paragraph("first", verdict->gds == HR_GDS_POSSIBLE
                                     ? "Nothing needs mending."
                                     : "See what file_systems says of the file's mount.");
        return;
    }
    printf("  %-*s%s, ", MARGIN - 2, "first", first->topic);
    print_string(first->subject);
    putchar('\n');
    print_paragraph("", first->remedy);
}

void print_check_text(const hr_check_result *result, const hr_verdict *verdict)
{
    setlocale(LC_CTYPE, "");
    const char *topic = NULL;
    const hr_finding *finding;
    for (size_t i = 0; (finding = hr_check_finding(result, i)) != NULL;) {
        if (!same_text(finding->topic, topic)) {
            printf("%s%s\n", topic != NULL ? "\n" : "", finding->topic);
            topic = finding->topic;
        }
        if (finding->gpu != NULL) {
            i = print_distances(result, i);
        } else {
            print_finding(finding, hr_check_finding(result, ++i));
        }
    }
    print_verdict(verdict);
}
