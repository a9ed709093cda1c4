/* How ORC stores a column's values. Kernels include this too. */
#ifndef HR_ORC_ENCODING_H
#define HR_ORC_ENCODING_H

/* Of a compressed block. */
#define HR_ORC_HEADER_SIZE 3

/* Timestamps count from the start of 2015. */
#define HR_ORC_EPOCH 1420070400

/* The seconds in 400 years, after which the calendar repeats. */
#define HR_ORC_CYCLE (146097LL * 86400)

/* The streams beside PRESENT are given in the order in which a row index has their positions. */
enum hr_orc_layout {
    HR_ORC_AS_STRUCT,     /* none */
    HR_ORC_AS_BOOLEAN,    /* DATA */
    HR_ORC_AS_INT8,       /* DATA */
    HR_ORC_AS_INT16,      /* DATA */
    HR_ORC_AS_INT32,      /* DATA; also dates */
    HR_ORC_AS_INT64,      /* DATA; also the decimals of up to 18 digits in a file of version 2 */
    HR_ORC_AS_FLOAT,      /* DATA */
    HR_ORC_AS_DOUBLE,     /* DATA */
    HR_ORC_AS_TEXT,       /* DATA, LENGTH; strings and binaries */
    HR_ORC_AS_DICTIONARY, /* DATA; the dictionary is LENGTH and DICTIONARY_DATA */
    HR_ORC_AS_DECIMAL,    /* DATA, SECONDARY */
    HR_ORC_AS_TIMESTAMP,  /* DATA, SECONDARY */
    HR_ORC_AS_LIST,       /* LENGTH; also maps */
    HR_ORC_AS_UNION,      /* DATA */
    HR_ORC_LAYOUT_COUNT,
};

#endif
