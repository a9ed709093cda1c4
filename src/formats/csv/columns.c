#include "formats/csv/columns.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static int compare_names(const void *one, const void *other)
{
    return strcmp(((const struct hr_csv_column_state *)one)->name,
                  ((const struct hr_csv_column_state *)other)->name);
}

struct hr_csv_column_state *hr_csv_columns_find(const struct hr_csv_columns *columns,
                                                const char *name)
{
    struct hr_csv_column_state key;
    key.name = (char *)name;
    struct hr_csv_column_state **found = tfind(&key, &columns->tree, compare_names);
    return found != NULL ? *found : NULL;
}

int hr_csv_columns_enter(struct hr_csv_columns *columns, const char *name,
                         struct hr_csv_column_state **column)
{
    *column = hr_csv_columns_find(columns, name);
    if (*column != NULL) {
        return 0;
    }
    size_t size = strlen(name) + 1;
    struct hr_csv_column_state *added = malloc(sizeof *added + size);
    int rc = hr_array_keep(&columns->all, added);
    if (rc != 0) {
        return rc;
    }
    *added = (struct hr_csv_column_state){.name = memcpy(added + 1, name, size),
                                          .position = HR_CSV_NO_POSITION};
    *column = added;
    return tsearch(added, &columns->tree, compare_names) != NULL ? 0 : hr_fail_no_memory();
}

static int resolve(const struct hr_csv_columns *columns, const hr_csv_column *pick,
                   struct hr_csv_column_state **column)
{
    size_t count = columns->all.count;
    if (pick->name == NULL && pick->position >= count) {
        return hr_fail_argument("it has %zu columns, so none at position %zu", count,
                                pick->position);
    }
    *column = pick->name != NULL ? hr_csv_columns_find(columns, pick->name)
                                 : hr_csv_column_at(&columns->all, pick->position);
    if (*column != NULL) {
        return 0;
    }
    char known[(3 * sizeof(struct hr_excerpt)) + 16] = "";
    for (size_t i = 0; i < 4 && i < count; i++) {
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i > 0 ? ", " : "",
                 i < 3 ? hr_excerpt_of(hr_csv_column_at(&columns->all, i)->name).text : "...");
    }
    return hr_fail_argument("it has no column %s; it has %s", hr_excerpt_of(pick->name).text,
                            known);
}

/* The notation follows a #, as one number. */
struct hr_csv_reading_text hr_csv_column_reading(const struct hr_csv_column_state *column)
{
    struct hr_notation own = column->notation;
    struct hr_csv_reading_text result;
    snprintf(result.text, sizeof result.text, "%s#%x", hr_type_name(column->type).text,
             own.decimal | own.thousands << 8 | own.date_order << 16 | own.is_lax << 18 |
                 own.is_guess << 19 | own.takes_plus << 20);
    return result;
}

static int parse_reading(const char *text, struct hr_csv_column_state *column)
{
    const char *mark = strchrnul(text, '#');
    column->is_shared = *mark == '#';
    if (column->is_shared) {
        unsigned long bits = strtoul(mark + 1, NULL, 16);
        column->notation =
            (struct hr_notation){(uint8_t)bits,  (uint8_t)(bits >> 8), bits >> 16 & 3,
                                 bits >> 18 & 1, bits >> 19 & 1,       bits >> 20 & 1};
    }
    char name[80];
    snprintf(name, sizeof name, "%.*s", (int)(mark - text), text);
    return hr_type_parse(name, &column->type);
}

static int want(struct hr_csv_columns *columns, const hr_csv_column *pick,
                const hr_csv_options *options)
{
    struct hr_csv_column_state *column;
    int rc = pick->name != NULL && pick->position == HR_CSV_ABSENT
                 ? hr_csv_columns_enter(columns, pick->name, &column)
                 : resolve(columns, pick, &column);
    if (rc != 0) {
        return rc;
    }
    if (column->is_wanted) {
        return hr_fail_argument("column %s is asked for twice", hr_excerpt_of(column->name).text);
    }
    const hr_csv_column *typing = pick->type != NULL ? pick : column->typing;
    const char *type = typing != NULL ? typing->type : options->default_type;
    column->is_wanted = true;
    column->is_guessed = type == NULL;
    column->notation = (struct hr_notation){
        .decimal = HR_NO_DECIMAL, .is_guess = type == NULL || (typing != NULL && typing->is_guess)};
    rc = type != NULL ? parse_reading(type, column) : 0;
    return rc < 0 || hr_array_add_pointer(&columns->wanted, column) ? rc : hr_fail_no_memory();
}

int hr_csv_columns_pick(struct hr_csv_columns *columns, const hr_csv_options *options)
{
    for (size_t i = 0; i < options->type_count; i++) {
        struct hr_csv_column_state *column;
        int rc = resolve(columns, &options->types[i], &column);
        if (rc != 0) {
            return rc;
        }
        column->typing = options->types[i].type != NULL ? &options->types[i] : NULL;
    }
    size_t count = options->columns != NULL ? options->column_count : columns->all.count;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = want(columns,
                  options->columns != NULL ? &options->columns[i] : &(hr_csv_column){.position = i},
                  options);
    }
    return rc;
}

static void keep(void *column)
{
    (void)column;
}

void hr_csv_columns_free(struct hr_csv_columns *columns)
{
    tdestroy(columns->tree, keep);
    hr_array_free_kept(&columns->all);
    free(columns->wanted.items);
    *columns = (struct hr_csv_columns){0};
}
