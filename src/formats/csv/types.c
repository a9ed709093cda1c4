#include "formats/csv/types.h"

#include <string.h>

#include "base/arith.h"
#include "formats/csv/parse/examine.h"
#include "formats/csv/survey.h"

#define STYLES (HR_POINT_STYLE | HR_COMMA_STYLE)
#define ORDERS (HR_DAY_BEFORE_MONTH | HR_MONTH_BEFORE_DAY)

/* For the files' delimiters, beside the styles and orders that columns show each other. */
#define COMMA_FILE 1U
#define SEMICOLON_FILE 2U
#define NO_COMMA_FILE 4U

static const char mark_doubt[] = "its commas or points can be read in two ways; set decimal or "
                                 "thousands, or dtypes to keep it text";
static const char order_doubt[] = "its dates do not show one order of day and month; set day_first";
static const char code_doubt[] =
    "its values could be codes as well as numbers; give it a type in dtypes";
static const char no_type[] =
    "no other type holds all of its values exactly; give it one in dtypes";

struct choice {
    struct hr_type type;
    struct hr_notation notation;
    const char *doubt; /* why it is text, if that needs saying */
    bool is_unsettled;
};

static bool has(uint32_t flags, uint32_t all)
{
    return (flags & all) == all;
}

/* Columns that are not wanted are looked at too, since each may raise doubts about the others. */
void hr_csv_survey_values(struct hr_csv_survey *survey)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    /* The reading stops at a row that is not sound, and says why. */
    uint32_t end = survey->first_row;
    for (; end < grid->row_count && survey->rows_left > 0 && hr_csv_row_is_sound(grid, end);
         end++) {
        survey->rows_left--;
    }
    for (uint32_t row = survey->first_row; row < end; row++) {
        uint32_t count =
            (uint32_t)hr_min(hr_csv_field_count(grid, row), grid->rules->dialect.width);
        for (uint32_t position = 0; position < count; position++) {
            struct hr_csv_column_state *column = survey->part->columns[position];
            bool is_text = hr_is_surely_text(column->traits.flags);
            if (is_text && row >= survey->first_row + HR_TELLING_ROWS) {
                continue;
            }
            struct hr_csv_field field = hr_csv_field_at(grid, row, position);
            struct hr_csv_traits own = hr_csv_examine(field, grid->rules);
            column->typed_lead += has(own.flags, HR_TEXT) ? -1 : (own.flags & HR_SORTS) != 0;
            if (!is_text && hr_is_surely_text(column->traits.flags | own.flags)) {
                column->stranger = hr_excerpt(field.text);
            }
            hr_add_traits(&column->traits, own);
        }
    }
}

/* The styles and orders that are beyond doubt in some column. */
static uint32_t shown_by_all(const struct hr_csv_layout *layout)
{
    uint32_t shown = 0;
    for (size_t i = 0; i < layout->part_count; i++) {
        const struct hr_csv_dialect *dialect = &layout->parts[i].dialect;
        shown |= dialect->width > 0 && dialect->delimiter != ',' ? NO_COMMA_FILE : 0;
        shown |= dialect->width > 1 && dialect->delimiter == ',' ? COMMA_FILE : 0;
        shown |= dialect->width > 1 && dialect->delimiter == ';' ? SEMICOLON_FILE : 0;
    }
    for (size_t i = 0; i < layout->columns.all.count; i++) {
        uint32_t flags = hr_csv_column_at(&layout->columns.all, i)->traits.flags;
        bool is_code = has(flags, HR_NUMBER) && !has(flags, HR_SURELY_NUMBER);
        if (!hr_is_surely_text(flags) && !is_code && !has(flags, STYLES) && !has(flags, ORDERS)) {
            shown |= flags & (STYLES | ORDERS);
        }
    }
    return shown;
}

/*
 * 1,5 could be a list, so it is a number only where commas part no fields and no column has
 * points. 1,234 needs other values of its own column to settle it. 1.234 is a fraction, unless the
 * file hints at the lands that put points between thousands.
 */
static void choose_style(const struct hr_csv_rules *rules, uint32_t flags, uint32_t shown,
                         struct choice *choice)
{
    struct hr_notation style = rules->styles[0];
    bool is_sure = !has(flags, STYLES);
    bool takes_commas = has(shown, NO_COMMA_FILE) && !has(shown, HR_POINT_STYLE);
    if (rules->style_count == 1) {
        is_sure = true;
    } else if (has(flags, HR_COMMA_STYLE)) {
        style = rules->styles[1];
        is_sure &= takes_commas;
    } else if (!has(flags, HR_POINT_STYLE)) {
        bool is_point = has(flags, HR_DOUBTFUL_POINT);
        bool has_hint =
            !has(shown, HR_POINT_STYLE) && (shown & (SEMICOLON_FILE | HR_COMMA_STYLE)) != 0;
        is_sure = !has(flags, HR_DOUBTFUL_COMMA) && !(is_point && has_hint);
        style.decimal = is_point ? style.decimal : HR_NO_DECIMAL;
        style.thousands = style.is_lax ? style.thousands : 0;
        choice->is_unsettled = is_point;
    }
    /* A comma file and one that may have decimal commas say nothing of each other's marks. */
    if (rules->style_count > 1 && has(shown, COMMA_FILE | NO_COMMA_FILE)) {
        is_sure &= (shown & (SEMICOLON_FILE | HR_COMMA_STYLE)) == 0 || (flags & STYLES) == 0 ||
                   (flags & (HR_DOUBTFUL_POINT | HR_DOUBTFUL_COMMA)) == 0;
        choice->is_unsettled |= (flags & STYLES) != 0;
    }
    choice->doubt = is_sure ? NULL : mark_doubt;
    if (is_sure) {
        choice->notation = style;
    }
    choice->notation.takes_plus = (flags & (HR_NEGATIVE | HR_FRACTION)) != 0;
}

static void choose_number(struct hr_csv_traits traits, struct choice *choice)
{
    uint32_t flags = traits.flags;
    uint32_t doubtful = choice->notation.decimal == ',' ? HR_DOUBTFUL_COMMA : HR_DOUBTFUL_POINT;
    bool is_real = (flags & (HR_FRACTION | HR_NOT_FINITE | doubtful)) != 0;
    choice->notation.takes_plus |= has(flags, doubtful);
    traits.scale = has(flags, doubtful) && traits.scale < 3 ? 3 : traits.scale;
    bool has_fractions = (flags & (HR_FRACTION | doubtful)) != 0;
    /* A type that takes 12E3 would not notice it. */
    choice->is_unsettled |= !has_fractions && (is_real || has(flags, HR_NOT_INT64));
    if (!has(flags, HR_SURELY_NUMBER) || (has(flags, HR_PLUS) && !choice->notation.takes_plus) ||
        (has(flags, HR_BARE_EXPONENT) && !has_fractions)) {
        choice->doubt = code_doubt;
    } else if (!is_real && !has(flags, HR_NOT_INT64 | HR_NOT_UINT64) &&
               !has(flags, HR_NOT_INT64 | HR_NEGATIVE)) {
        choice->type =
            (struct hr_type){has(flags, HR_NOT_INT64) ? HR_COLUMN_UINT : HR_COLUMN_INT, 8, 0, 0};
    } else if (is_real && (flags & (HR_LONG_INTEGER | HR_NOT_DOUBLE)) == 0) {
        choice->type = (struct hr_type){HR_COLUMN_FLOAT, 8, 0, 0};
    } else if (!has(flags, HR_NOT_FINITE) &&
               traits.whole_digits + traits.scale <= HR_MAX_PRECISION) {
        choice->type =
            (struct hr_type){HR_COLUMN_DECIMAL, 16, (uint8_t)traits.scale, HR_MAX_PRECISION};
    } else {
        choice->doubt = no_type;
    }
}

/* Dates such as 01/02/2024 take the order that their own column shows, or else the others. */
static void choose_order(const struct hr_csv_rules *rules, uint32_t flags, uint32_t shown,
                         struct choice *choice)
{
    uint32_t orders = flags & ORDERS;
    choice->is_unsettled = orders == 0 && has(flags, HR_DOUBTFUL_ORDER);
    if (choice->is_unsettled) {
        /* Only those who put the day first write points. */
        orders = has(flags, HR_DATE_POINTS) ? HR_DAY_BEFORE_MONTH : shown & ORDERS;
    }
    choice->notation.date_order = orders == HR_DAY_BEFORE_MONTH   ? HR_DAY_FIRST
                                  : orders == HR_MONTH_BEFORE_DAY ? HR_MONTH_FIRST
                                                                  : rules->date_order;
    bool needs_order = (flags & (ORDERS | HR_DOUBTFUL_ORDER)) != 0;
    choice->doubt =
        needs_order && choice->notation.date_order == HR_ORDER_UNKNOWN ? order_doubt : NULL;
}

static void choose_time(uint32_t flags, struct choice *choice)
{
    if (has(flags, HR_ZONE | HR_NO_ZONE) || has(flags, HR_NANOSECONDS | HR_DISTANT)) {
        choice->doubt = no_type;
    } else if (has(flags, HR_CLOCK)) {
        choice->type =
            (struct hr_type){has(flags, HR_ZONE) ? HR_COLUMN_TIMESTAMP_UTC : HR_COLUMN_TIMESTAMP, 8,
                             has(flags, HR_NANOSECONDS) ? 9 : 6, 0};
    } else {
        choice->type = (struct hr_type){HR_COLUMN_DATE, 4, 0, 0};
    }
}

static struct choice guess(const struct hr_csv_layout *layout,
                           const struct hr_csv_column_state *column, uint32_t shown)
{
    uint32_t flags = column->traits.flags;
    struct choice choice = {.notation.decimal = HR_NO_DECIMAL};
    uint32_t sort = hr_is_surely_text(flags) ? HR_TEXT : flags & HR_SORTS;
    if (sort == HR_NUMBER) {
        choose_style(&layout->rules, flags, shown, &choice);
        if (choice.doubt == NULL) {
            choose_number(column->traits, &choice);
        }
    } else if (sort == HR_TIME) {
        choose_order(&layout->rules, flags, shown, &choice);
        if (choice.doubt == NULL) {
            choose_time(flags, &choice);
        }
    } else if (sort == HR_BOOL) {
        choice.type.kind = HR_COLUMN_BOOL;
    }
    /* Where the type is final, only text is safe for a column that has shown nothing. */
    if (choice.type.kind == HR_COLUMN_NULL && (flags != 0 || !column->may_widen)) {
        choice.type = (struct hr_type){HR_COLUMN_STRING, layout->string_width, 0, 0};
        choice.is_unsettled = sort != HR_TEXT;
    }
    choice.notation.is_guess = true;
    return choice;
}

/* Whether all that `old` reads is read alike by `new`. */
static bool extends(struct hr_notation new, struct hr_notation old)
{
    return (old.decimal == new.decimal || old.decimal == HR_NO_DECIMAL) &&
           (old.thousands == new.thousands || old.thousands == 0) &&
           (old.date_order == new.date_order || old.date_order == HR_ORDER_UNKNOWN);
}

/* Gives a column of a fixed type what its traits show. Returns whether they leave a doubt. */
static bool extend_notation(const struct hr_csv_layout *layout, struct hr_csv_column_state *column)
{
    struct choice choice = {.notation.decimal = HR_NO_DECIMAL};
    if (hr_is_number_kind(column->type.kind)) {
        choose_style(&layout->rules, column->traits.flags, layout->sampled_flags, &choice);
    } else if (hr_is_time_kind(column->type.kind)) {
        choose_order(&layout->rules, column->traits.flags, layout->sampled_flags, &choice);
    }
    bool is_usual =
        choice.notation.decimal != ',' && choice.notation.date_order == HR_ORDER_UNKNOWN;
    if (choice.doubt == NULL && extends(choice.notation, column->notation) &&
        (is_usual || !column->is_shared)) {
        choice.notation.is_guess = column->notation.is_guess;
        choice.notation.takes_plus |= column->notation.takes_plus;
        column->notation = choice.notation;
    }
    return choice.doubt != NULL && extends(choice.notation, column->notation);
}

bool hr_csv_types_start(struct hr_csv_layout *layout, bool may_widen)
{
    layout->sampled_flags = shown_by_all(layout);
    bool has_doubt = false;
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        column->may_widen = column->is_guessed && may_widen;
        if (!column->is_guessed) {
            has_doubt |= extend_notation(layout, column);
            continue;
        }
        struct choice choice = guess(layout, column, layout->sampled_flags);
        column->type = choice.type;
        column->notation = choice.notation;
        column->is_unsettled = choice.is_unsettled && may_widen;
        has_doubt |= !may_widen && (choice.doubt == mark_doubt || choice.doubt == order_doubt);
    }
    return has_doubt;
}

enum hr_csv_change hr_csv_types_update(struct hr_csv_layout *layout)
{
    enum hr_csv_change change = HR_NO_CHANGE;
    uint32_t shown = shown_by_all(layout);
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        if (!column->may_widen) {
            continue;
        }
        struct choice choice = guess(layout, column, shown);
        column->is_unsettled = choice.is_unsettled;
        if (choice.type.kind == HR_COLUMN_STRING && column->type.kind == HR_COLUMN_STRING) {
            continue;
        }
        if (!hr_is_same_type(choice.type, column->type) ||
            !extends(choice.notation, column->notation)) {
            change = HR_NEW_MEANINGS;
        } else if (memcmp(&choice.notation, &column->notation, sizeof choice.notation) != 0) {
            change = hr_max(change, HR_NEW_SPELLINGS);
        }
        column->type = choice.type;
        column->notation = choice.notation;
    }
    return change;
}

bool hr_csv_types_learn(const struct hr_csv_layout *layout, struct hr_csv_column_state *column,
                        struct hr_csv_field value)
{
    struct hr_notation before = column->notation;
    hr_add_traits(&column->traits, hr_csv_examine(value, &layout->rules));
    extend_notation(layout, column);
    return memcmp(&before, &column->notation, sizeof before) != 0;
}

void hr_csv_types_explain(struct hr_csv_layout *layout)
{
    uint32_t shown = shown_by_all(layout);
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        const struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        bool is_text = column->type.kind == HR_COLUMN_STRING;
        const char *doubt =
            column->is_guessed && is_text ? guess(layout, column, shown).doubt : NULL;
        if (doubt != NULL) {
            hr_csv_remark_on_column(&layout->warnings, column->name, "is read as text, since %s.",
                                    doubt);
        } else if (column->is_guessed && is_text && column->typed_lead > 0 &&
                   !has(column->traits.flags, HR_ZERO_IN_FRONT)) {
            hr_csv_remark_on_column(
                &layout->warnings, column->name,
                "is read as text because of the value %s; null_values, thousands, decimal, "
                "comment, skip_rows, skip_footer or dtypes may settle that.",
                column->stranger.text);
        }
        if (!is_text && column->notation.decimal == ',' && layout->rules.style_count > 1) {
            bool is_sure = has(shown, SEMICOLON_FILE) || has(column->traits.flags, HR_NEGATIVE) ||
                           !column->is_guessed;
            hr_csv_remark_on_column(
                is_sure ? &layout->notes : &layout->warnings, column->name,
                "is read with decimal commas%s.",
                is_sure ? "" : "; set decimal to confirm that, or dtypes if it has lists");
        }
        if (!is_text && column->notation.date_order != layout->rules.date_order &&
            hr_is_time_kind(column->type.kind)) {
            hr_csv_remark_on_column(&layout->notes, column->name, "has dates with the %s first.",
                                    column->notation.date_order == HR_DAY_FIRST ? "day" : "month");
        }
    }
}
