#include "csv/notation.h"

#include <string.h>

#include "base/error.h"
#include "csv/excerpt.h"
#include "csv/type.h"

void hr_csv_notation_start(struct hr_csv_layout *layout, const hr_csv_options *options)
{
    struct hr_csv_notation *notation = &layout->rules.notation;
    notation->thousands = (uint8_t)options->thousands;
    notation->decimal = options->thousands == '.' ? ',' : '.';
    if (options->decimal != HR_CSV_GUESS) {
        notation->decimal = (uint8_t)options->decimal;
    }
    layout->knows_decimal = options->decimal != HR_CSV_GUESS || layout->rules.delimiter == ',' ||
                            options->thousands == '.' || options->thousands == ',';
    if (options->day_first != HR_CSV_GUESS) {
        notation->date_order = options->day_first ? HR_DAY_FIRST : HR_MONTH_FIRST;
    }
}

static bool may_show_decimal(const struct hr_csv_layout *layout, struct hr_csv_type type)
{
    return !layout->knows_decimal && type.kind != HR_COLUMN_BOOL && !hr_is_time_kind(type.kind);
}

static bool may_show_order(const struct hr_csv_layout *layout, struct hr_csv_type type)
{
    return layout->rules.notation.date_order == HR_ORDER_UNKNOWN && type.kind != HR_COLUMN_BOOL &&
           !hr_is_number_kind(type.kind);
}

bool hr_csv_notation_is_open(const struct hr_csv_layout *layout, struct hr_csv_type type)
{
    return may_show_decimal(layout, type) || may_show_order(layout, type);
}

/* Whether all of them are numbers, or times, in that notation. */
static bool reads_as(const struct hr_csv_layout *layout, struct hr_csv_notation notation,
                     bool as_times, struct hr_csv_fields fields, struct hr_csv_field *culprit)
{
    struct hr_csv_type lowest = as_times ? (struct hr_csv_type){HR_COLUMN_DATE, 4, 0, 0, true}
                                         : (struct hr_csv_type){HR_COLUMN_FLOAT, 8, 0, 0, false};
    unsigned kind = hr_csv_climb(&layout->rules, notation, lowest, fields, culprit).kind;
    return as_times ? hr_is_time_kind(kind) : kind == HR_COLUMN_FLOAT;
}

static const struct hr_csv_field *first_with(struct hr_csv_fields fields, uint8_t mark)
{
    for (const struct hr_csv_field *field = fields.items; field < fields.items + fields.count;
         field++) {
        if (memchr(field->text.at, mark, (size_t)(field->text.end - field->text.at)) != NULL) {
            return field;
        }
    }
    return NULL;
}

static void raise_doubt(struct hr_csv_doubt *doubt, uint32_t position, struct hr_csv_type type,
                        struct hr_csv_field example)
{
    if (!doubt->exists && type.kind != HR_COLUMN_STRING) {
        *doubt = (struct hr_csv_doubt){true, position, example};
    }
}

/* Returns whether the mark is surely a decimal one. In 1,234 it might separate thousands. */
static bool weigh_mark(const struct hr_csv_layout *layout, uint8_t mark, uint32_t position,
                       struct hr_csv_type type, struct hr_csv_fields fields,
                       struct hr_csv_doubt *doubt)
{
    struct hr_csv_notation as_decimal = {mark, layout->rules.notation.thousands, 0};
    struct hr_csv_notation as_thousands = {mark == '.' ? ',' : '.', mark, 0};
    const struct hr_csv_field *example = first_with(fields, mark);
    if (example == NULL || !reads_as(layout, as_decimal, false, fields, NULL)) {
        return false;
    }
    /* Only the lands of the semicolon write points between thousands. */
    if ((mark == '.' && layout->rules.delimiter != ';') || as_decimal.thousands != 0 ||
        !reads_as(layout, as_thousands, false, fields, NULL)) {
        return true;
    }
    raise_doubt(doubt, position, type, *example);
    return false;
}

static void weigh_order(const struct hr_csv_layout *layout, uint32_t position,
                        struct hr_csv_type type, struct hr_csv_fields fields,
                        struct hr_csv_evidence *evidence)
{
    bool fits_day =
        reads_as(layout, (struct hr_csv_notation){0, 0, HR_DAY_FIRST}, true, fields, NULL);
    bool fits_month =
        reads_as(layout, (struct hr_csv_notation){0, 0, HR_MONTH_FIRST}, true, fields, NULL);
    struct hr_csv_field example;
    if ((fits_day || fits_month) &&
        !reads_as(layout, (struct hr_csv_notation){0}, true, fields, &example)) {
        evidence->has_day_first |= !fits_month;
        evidence->has_month_first |= !fits_day;
        raise_doubt(&evidence->order, position, type, example);
    }
}

void hr_csv_notation_weigh(const struct hr_csv_layout *layout, uint32_t position,
                           struct hr_csv_type type, struct hr_csv_fields fields,
                           struct hr_csv_evidence *evidence)
{
    if (may_show_decimal(layout, type) && !evidence->has_points) {
        evidence->has_points = weigh_mark(layout, '.', position, type, fields, &evidence->decimal);
        evidence->has_commas |= weigh_mark(layout, ',', position, type, fields, &evidence->decimal);
    }
    if (may_show_order(layout, type)) {
        weigh_order(layout, position, type, fields, evidence);
    }
}

static int refuse(const struct hr_csv_layout *layout, const struct hr_csv_doubt *doubt,
                  const char *choice)
{
    return hr_fail_format("in column %s, %s %s", hr_excerpt_of(layout->names[doubt->position]).text,
                          hr_excerpt(doubt->example.text).text, choice);
}

int hr_csv_notation_settle(struct hr_csv_layout *layout, const struct hr_csv_evidence *evidence)
{
    struct hr_csv_notation *notation = &layout->rules.notation;
    bool shows_decimal = evidence->has_points || evidence->has_commas;
    bool shows_order = evidence->has_day_first != evidence->has_month_first;
    if (!shows_decimal && evidence->decimal.exists) {
        return refuse(
            layout, &evidence->decimal,
            "could have a decimal mark or one between thousands; set decimal or thousands");
    }
    if (!shows_order && evidence->order.exists) {
        return refuse(
            layout, &evidence->order,
            "is a date, but the rows so far do not show whether the day or the month comes "
            "first; set day_first");
    }
    layout->knows_decimal |= shows_decimal;
    bool takes_commas = shows_decimal && !evidence->has_points;
    if (takes_commas) {
        notation->decimal = ',';
        hr_csv_remark(&layout->notes, "Its numbers have decimal commas.");
    }
    if (shows_order) {
        notation->date_order = evidence->has_day_first ? HR_DAY_FIRST : HR_MONTH_FIRST;
        hr_csv_remark(&layout->notes, "Its dates have the %s first.",
                      evidence->has_day_first ? "day" : "month");
    }
    return takes_commas || shows_order;
}
