/* The end of an ORC file: its postscript, and where that says the rest is. */
#ifndef HR_ORC_TAIL_H
#define HR_ORC_TAIL_H

#include "formats/orc/metadata/footer.h"

/* Zero at first; free `memory`. */
struct hr_orc_tail {
    uint8_t *memory;
    struct hr_orc_section known; /* all that has been read */
    struct hr_orc_section footer;
    struct hr_orc_section statistics; /* with their bytes unless they are long */
};

/* It sets the compression and the versions in the file's footer. */
int hr_orc_read_tail(struct hr_data_file *file, struct hr_call *call, struct hr_orc_tail *tail);

#endif
