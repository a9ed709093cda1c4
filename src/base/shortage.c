#include "base/shortage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"

/* What failed has given back what it held, so these are the most that one step needs. */
#define NEEDED_DESCRIPTORS 4
#define NEEDED_ADDRESS_SPACE (64 * HR_MIB)

/* EMFILE, ENFILE or 0. */
static int lack_of_descriptors(void)
{
    int fds[NEEDED_DESCRIPTORS];
    size_t count = 0;
    while (count < NEEDED_DESCRIPTORS && (fds[count] = open("/", O_PATH | O_CLOEXEC)) >= 0) {
        count++;
    }
    int errnum = count < NEEDED_DESCRIPTORS && (errno == EMFILE || errno == ENFILE) ? errno : 0;
    while (count > 0) {
        close(fds[--count]);
    }
    return errnum;
}

static bool lacks_address_space(void)
{
    void *room = mmap(NULL, NEEDED_ADDRESS_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room != MAP_FAILED) {
        munmap(room, NEEDED_ADDRESS_SPACE);
    }
    return room == MAP_FAILED;
}

int hr_blame_shortage(const char *symptom)
{
    int errnum = lack_of_descriptors();
    if (errnum != 0) {
        return hr_fail(HR_ERROR_SYSTEM, errnum, "%s (%s)", hr_errno_text(errnum), symptom);
    }
    return lacks_address_space()
               ? hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                         "the process is out of memory or of address space; see ulimit -v (%s)",
                         symptom)
               : 0;
}
