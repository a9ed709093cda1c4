/* One node of a footer's schema, and the column type that it stands for. */
#ifndef HR_PARQUET_ELEMENT_H
#define HR_PARQUET_ELEMENT_H

#include "formats/parquet/thrift.h"
#include "formats/parquet/unit.h"

enum hr_parquet_repetition {
    HR_PARQUET_REQUIRED,
    HR_PARQUET_OPTIONAL,
    HR_PARQUET_REPEATED,
};

/* The numbers of the format's logical types. */
enum hr_annotation_kind {
    HR_ANNOTATION_NONE = 0,
    HR_ANNOTATION_STRING = 1,
    HR_ANNOTATION_MAP = 2,
    HR_ANNOTATION_LIST = 3,
    HR_ANNOTATION_ENUM = 4,
    HR_ANNOTATION_DECIMAL = 5,
    HR_ANNOTATION_DATE = 6,
    HR_ANNOTATION_TIME = 7,
    HR_ANNOTATION_TIMESTAMP = 8,
    HR_ANNOTATION_OTHER = 9, /* any that is read as its storage, and has no known order */
    HR_ANNOTATION_INTEGER = 10,
    HR_ANNOTATION_NULL = 11,
    HR_ANNOTATION_JSON = 12,
    HR_ANNOTATION_BSON = 13,
    HR_ANNOTATION_UUID = 14,
    HR_ANNOTATION_FLOAT16 = 15,
};

struct hr_annotation {
    enum hr_annotation_kind kind;
    int32_t scale;     /* of a decimal or a time */
    int32_t precision; /* a decimal's digits, or an integer's bits */
    bool is_signed;
    bool is_utc;
};

struct hr_parquet_element {
    struct hr_thrift_binary name;
    struct hr_annotation annotation; /* the logical type, or else the converted one */
    int32_t type;                    /* an hr_parquet_type; this and the next are -1 if absent */
    int32_t id;
    int32_t length;
    int32_t repetition;
    int32_t child_count;

    /* For schema.c. */
    uint32_t end; /* after its last descendant */
    uint32_t leaf_count;
};

void hr_parquet_element_parse(struct hr_thrift *thrift, struct hr_parquet_element *element);

struct hr_leaf_type {
    struct hr_type type;
    uint32_t width; /* this and the next are as in hr_parquet_leaf */
    enum hr_form form;
    bool has_order;        /* its values sort as those of `type` do */
    const char *extension; /* Arrow's name for it, or NULL; static */
};

/* An annotation that is unknown, or does not suit the physical type, is passed over. */
int hr_parquet_element_type(const struct hr_parquet_element *element, unsigned timestamp_scale,
                            struct hr_leaf_type *leaf);

#endif
