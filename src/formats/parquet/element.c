#include "formats/parquet/element.h"

#define MAX_DIGITS 76
#define MAX_FIXED_LENGTH (64 * HR_MIB)

static struct hr_annotation converted_type(int32_t number, int32_t scale, int32_t precision)
{
    static const struct hr_annotation annotations[] = {
        {.kind = HR_ANNOTATION_STRING},
        {.kind = HR_ANNOTATION_MAP},
        {.kind = HR_ANNOTATION_MAP}, /* MAP_KEY_VALUE, which some writers put in its place */
        {.kind = HR_ANNOTATION_LIST},
        {.kind = HR_ANNOTATION_ENUM},
        {.kind = HR_ANNOTATION_DECIMAL},
        {.kind = HR_ANNOTATION_DATE},
        {HR_ANNOTATION_TIME, .scale = 3},
        {HR_ANNOTATION_TIME, .scale = 6},
        {HR_ANNOTATION_TIMESTAMP, .scale = 3, .is_utc = true},
        {HR_ANNOTATION_TIMESTAMP, .scale = 6, .is_utc = true},
        {HR_ANNOTATION_INTEGER, .precision = 8},
        {HR_ANNOTATION_INTEGER, .precision = 16},
        {HR_ANNOTATION_INTEGER, .precision = 32},
        {HR_ANNOTATION_INTEGER, .precision = 64},
        {HR_ANNOTATION_INTEGER, .precision = 8, .is_signed = true},
        {HR_ANNOTATION_INTEGER, .precision = 16, .is_signed = true},
        {HR_ANNOTATION_INTEGER, .precision = 32, .is_signed = true},
        {HR_ANNOTATION_INTEGER, .precision = 64, .is_signed = true},
        {.kind = HR_ANNOTATION_JSON},
        {.kind = HR_ANNOTATION_BSON},
    };
    if ((uint32_t)number >= HR_COUNT_OF(annotations)) {
        return (struct hr_annotation){.kind = HR_ANNOTATION_OTHER};
    }
    struct hr_annotation annotation = annotations[number];
    if (annotation.kind == HR_ANNOTATION_DECIMAL) {
        annotation.scale = scale;
        annotation.precision = precision;
    }
    return annotation;
}

/* The members of decimals, times and integers differ in type, so one loop can read them all. */
static void parse_parameters(struct hr_thrift *thrift, struct hr_annotation *annotation)
{
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        switch (field.key) {
        case HR_THRIFT_KEY(1, INT):
            annotation->scale = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(2, INT):
            annotation->precision = hr_thrift_int32(thrift);
            break;
        case HR_THRIFT_KEY(1, BOOL):
            annotation->is_utc = field.is_true;
            break;
        case HR_THRIFT_KEY(2, STRUCT):
            annotation->scale = 3 * (int32_t)hr_thrift_choice(thrift);
            break;
        case HR_THRIFT_KEY(1, BYTE):
            annotation->precision = hr_thrift_byte(thrift);
            break;
        case HR_THRIFT_KEY(2, BOOL):
            annotation->is_signed = field.is_true;
            break;
        default:
            hr_thrift_skip(thrift, &field);
        }
    }
}

static void parse_logical_type(struct hr_thrift *thrift, struct hr_annotation *annotation)
{
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        if (field.id <= HR_ANNOTATION_FLOAT16 && field.key == HR_THRIFT_KEY(field.id, STRUCT)) {
            annotation->kind = (enum hr_annotation_kind)field.id;
            parse_parameters(thrift, annotation);
        } else {
            annotation->kind = HR_ANNOTATION_OTHER;
            hr_thrift_skip(thrift, &field);
        }
    }
}

void hr_parquet_element_parse(struct hr_thrift *thrift, struct hr_parquet_element *element)
{
    *element = (struct hr_parquet_element){.type = -1, .id = -1};
    int32_t converted = -1;
    int32_t scale = 0;
    int32_t precision = 0;
    int32_t *const numbers[] = {[1] = &element->type,       [2] = &element->length,
                                [3] = &element->repetition, [5] = &element->child_count,
                                [6] = &converted,           [7] = &scale,
                                [8] = &precision,           [9] = &element->id};
    for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(4, BINARY)) {
            element->name = hr_thrift_binary(thrift);
        } else if (field.key == HR_THRIFT_KEY(10, STRUCT)) {
            parse_logical_type(thrift, &element->annotation);
        } else if (field.key == HR_THRIFT_KEY(field.id, INT) && field.id < HR_COUNT_OF(numbers) &&
                   numbers[field.id] != NULL) {
            *numbers[field.id] = hr_thrift_int32(thrift);
        } else {
            hr_thrift_skip(thrift, &field);
        }
    }
    hr_thrift_require(thrift, element->name.bytes != NULL);
    enum hr_annotation_kind kind = element->annotation.kind;
    if (converted >= 0 && (kind == HR_ANNOTATION_NONE || kind == HR_ANNOTATION_OTHER)) {
        element->annotation = converted_type(converted, scale, precision);
    }
}

static bool suits(const struct hr_parquet_element *element)
{
    const struct hr_annotation *annotation = &element->annotation;
    int32_t type = element->type;
    bool is_fixed = type == HR_PARQUET_FIXED_LEN_BYTE_ARRAY;
    bool is_fine = annotation->scale == 6 || annotation->scale == 9;
    int32_t bits = annotation->precision;
    switch (annotation->kind) {
    case HR_ANNOTATION_NONE:
    case HR_ANNOTATION_NULL:
        return true;
    case HR_ANNOTATION_STRING:
    case HR_ANNOTATION_ENUM:
    case HR_ANNOTATION_JSON:
    case HR_ANNOTATION_BSON:
        return type == HR_PARQUET_BYTE_ARRAY;
    case HR_ANNOTATION_DECIMAL:
        return type == HR_PARQUET_INT32 || type == HR_PARQUET_INT64 ||
               type == HR_PARQUET_BYTE_ARRAY || is_fixed;
    case HR_ANNOTATION_DATE:
        return type == HR_PARQUET_INT32;
    case HR_ANNOTATION_TIME:
        return type == HR_PARQUET_INT32 ? annotation->scale == 3
                                        : type == HR_PARQUET_INT64 && is_fine;
    case HR_ANNOTATION_TIMESTAMP:
        return type == HR_PARQUET_INT64 && (annotation->scale == 3 || is_fine);
    case HR_ANNOTATION_INTEGER:
        return type == HR_PARQUET_INT32 ? bits == 8 || bits == 16 || bits == 32
                                        : type == HR_PARQUET_INT64 && bits == 64;
    case HR_ANNOTATION_UUID:
        return is_fixed && element->length == 16;
    case HR_ANNOTATION_FLOAT16:
        return is_fixed && element->length == 2;
    default:
        return false;
    }
}

static int make_decimal(const struct hr_annotation *annotation, struct hr_leaf_type *leaf)
{
    if (annotation->precision < 1 || annotation->precision > MAX_DIGITS || annotation->scale < 0 ||
        annotation->scale > annotation->precision) {
        return hr_fail_format("it is a decimal of %d digits with a scale of %d, but a decimal has "
                              "1 to %d digits and a scale within them",
                              annotation->precision, annotation->scale, MAX_DIGITS);
    }
    leaf->type = (struct hr_type){.kind = HR_COLUMN_DECIMAL,
                                  .width = annotation->precision > HR_MAX_PRECISION ? 32 : 16,
                                  .scale = (uint8_t)annotation->scale,
                                  .precision = (uint8_t)annotation->precision};
    leaf->form = leaf->form == HR_FORM_SIGNED ? HR_FORM_SIGNED : HR_FORM_BIG_ENDIAN;
    return 0;
}

static int annotate(const struct hr_annotation *annotation, struct hr_leaf_type *leaf)
{
    struct hr_type *type = &leaf->type;
    switch (annotation->kind) {
    case HR_ANNOTATION_DECIMAL:
        return make_decimal(annotation, leaf);
    case HR_ANNOTATION_NULL:
        *type = (struct hr_type){.kind = HR_COLUMN_NULL};
        leaf->form = HR_FORM_NONE;
        leaf->has_order = false;
        break;
    case HR_ANNOTATION_STRING:
        type->kind = HR_COLUMN_STRING;
        break;
    case HR_ANNOTATION_JSON:
        type->kind = HR_COLUMN_STRING;
        leaf->extension = "arrow.json";
        break;
    case HR_ANNOTATION_UUID:
        leaf->extension = "arrow.uuid";
        break;
    case HR_ANNOTATION_DATE:
        type->kind = HR_COLUMN_DATE;
        break;
    case HR_ANNOTATION_TIME:
        type->kind = HR_COLUMN_TIME;
        type->scale = (uint8_t)annotation->scale;
        break;
    case HR_ANNOTATION_TIMESTAMP:
        type->kind = annotation->is_utc ? HR_COLUMN_TIMESTAMP_UTC : HR_COLUMN_TIMESTAMP;
        type->scale = (uint8_t)annotation->scale;
        break;
    case HR_ANNOTATION_INTEGER:
        type->kind = annotation->is_signed ? HR_COLUMN_INT : HR_COLUMN_UINT;
        type->width = (uint32_t)annotation->precision / 8;
        leaf->form = annotation->is_signed ? HR_FORM_SIGNED : HR_FORM_UNSIGNED;
        break;
    case HR_ANNOTATION_FLOAT16:
        type->kind = HR_COLUMN_FLOAT;
        break;
    default:
        break;
    }
    return 0;
}

int hr_parquet_element_type(const struct hr_parquet_element *element, unsigned timestamp_scale,
                            struct hr_leaf_type *leaf)
{
    static const struct hr_leaf_type physical[] = {
        [HR_PARQUET_BOOLEAN] = {{HR_COLUMN_BOOL, .width = 0}, 0, .form = HR_FORM_BITS},
        [HR_PARQUET_INT32] = {{HR_COLUMN_INT, .width = 4}, 4, .form = HR_FORM_SIGNED},
        [HR_PARQUET_INT64] = {{HR_COLUMN_INT, .width = 8}, 8, .form = HR_FORM_SIGNED},
        [HR_PARQUET_INT96] = {{HR_COLUMN_TIMESTAMP, .width = 8}, 12, .form = HR_FORM_INT96},
        [HR_PARQUET_FLOAT] = {{HR_COLUMN_FLOAT, .width = 4}, 4, .form = HR_FORM_FLOAT},
        [HR_PARQUET_DOUBLE] = {{HR_COLUMN_FLOAT, .width = 8}, 8, .form = HR_FORM_FLOAT},
        [HR_PARQUET_BYTE_ARRAY] = {{HR_COLUMN_BINARY, .width = 4}, 0, .form = HR_FORM_SPANS},
        [HR_PARQUET_FIXED_LEN_BYTE_ARRAY] = {{.kind = HR_COLUMN_FIXED_BINARY},
                                             .form = HR_FORM_BYTES},
    };
    if ((uint32_t)element->type >= HR_COUNT_OF(physical)) {
        return hr_fail_format("it has the unknown physical type %d", element->type);
    }
    *leaf = physical[element->type];
    if (element->type == HR_PARQUET_INT96) {
        leaf->type.scale = (uint8_t)timestamp_scale;
    } else if (element->type == HR_PARQUET_FIXED_LEN_BYTE_ARRAY) {
        if (element->length < 1 || (uint64_t)element->length > MAX_FIXED_LENGTH) {
            return hr_fail_format("its values have a length of %d, which is not from 1 to 64 MiB",
                                  element->length);
        }
        leaf->width = leaf->type.width = (uint32_t)element->length;
    }
    leaf->has_order = suits(element);
    return leaf->has_order ? annotate(&element->annotation, leaf) : 0;
}
