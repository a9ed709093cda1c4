#include "observe/counters.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/sysfile.h"
#include "base/thread.h"

#define MAX_GPUS 256

/*
 * A thread that has a lane to itself counts without locked instructions, which would take most of
 * the time. The others share lane 0.
 */
#define LANES 64
#define NO_LANE_YET (-1)

/* For each lane, one more than the number of a row's cell, or 0. */
typedef _Atomic uint16_t row_cells[LANES];

/* The first of the devices and of the routes stands for -1. */
struct index {
    row_cells rows[MAX_GPUS + 1][2][HR_MAX_ROUTES + 1];
};

static struct {
    pthread_mutex_t lock; /* for adding a cell or taking a lane */
    struct hr_counters *_Atomic counters;
    struct index *index; /* set before `counters` */
    int fd;
    struct stat identity; /* the program may have closed `fd` and reused its number */
    uint32_t cell_count;  /* our own copy, since others can write to the shared one */
    _Atomic uint64_t taken_lanes;
    pthread_key_t lane_key;
    bool has_lane_key;
} own = {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1, .taken_lanes = 1};

static _Thread_local int lane = NO_LANE_YET;

static void forget_parents_counters(void)
{
    if (hr_is_same_file(own.fd, &own.identity)) {
        close(own.fd);
    }
    if (own.counters != NULL) {
        munmap(own.counters, sizeof *own.counters);
        munmap(own.index, sizeof *own.index);
    }
    pthread_mutex_init(&own.lock, NULL);
    own.counters = NULL;
    own.index = NULL;
    own.fd = -1;
    own.cell_count = 0;
    own.taken_lanes = 1 | (lane > 0 ? (uint64_t)1 << lane : 0);
}
HR_RESET_AFTER_FORK(forget_parents_counters)

static void give_up_lane(void *unused)
{
    (void)unused;
    own.taken_lanes &= ~((uint64_t)1 << lane) | 1;
    lane = 0;
}

static void take_lane(void)
{
    own.has_lane_key = own.has_lane_key || pthread_key_create(&own.lane_key, give_up_lane) == 0;
    uint64_t free_lanes = ~own.taken_lanes;
    bool gets_one =
        free_lanes != 0 && own.has_lane_key && pthread_setspecific(own.lane_key, &own) == 0;
    lane = gets_one ? __builtin_ctzll(free_lanes) : 0;
    own.taken_lanes |= (uint64_t)1 << lane;
}

static int create_file(void)
{
    /* Growing a file past this limit raises SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur < sizeof(struct hr_counters)) {
        return -1;
    }
    int fd = memfd_create(HR_COUNTERS_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* The seals spare readers a SIGBUS. */
    if (fd >= 0 &&
        (fchmod(fd, S_IRUSR | S_IWUSR) < 0 || ftruncate(fd, sizeof(struct hr_counters)) < 0 ||
         fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0 || fstat(fd, &own.identity) < 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Both tables take memory only for the pages that are used. */
static void *map_table(size_t size, int fd)
{
    int flags = fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    return table != MAP_FAILED ? table : NULL;
}

/* Without a file they still count, but only this process can read them. */
static void create_counters(void)
{
    own.fd = own.fd >= 0 ? own.fd : create_file();
    own.index = own.index != NULL ? own.index : map_table(sizeof *own.index, -1);
    struct hr_counters *counters = own.index != NULL ? map_table(sizeof *counters, own.fd) : NULL;
    if (counters != NULL) {
        counters->format = HR_COUNTERS_FORMAT;
        own.counters = counters;
    }
}

struct row {
    int device;
    bool is_write;
    int route;
};

static _Atomic uint16_t *cells_of(struct row row)
{
    return own.index->rows[row.device + 1][row.is_write][row.route + 1];
}

/* The row's cell in the thread's lane, or NULL. */
static struct hr_cell *look_up(struct row row, bool *is_shared)
{
    struct hr_counters *counters = own.counters;
    if (counters == NULL || lane == NO_LANE_YET) {
        return NULL;
    }
    unsigned number = cells_of(row)[lane];
    *is_shared = lane == 0;
    return number != 0 ? &counters->cells[number - 1] : NULL;
}

static struct hr_cell *add_cell(struct row row, bool *is_shared)
{
    pthread_mutex_lock(&own.lock);
    if (own.counters == NULL) {
        create_counters();
    }
    if (lane == NO_LANE_YET) {
        take_lane();
    }
    struct hr_cell *cell = look_up(row, is_shared);
    /* The second half is kept for the shared lane, so that every row can have a cell. */
    if (cell == NULL && lane != 0 && own.cell_count >= HR_MAX_CELLS / 2) {
        lane = 0;
        cell = look_up(row, is_shared);
    }
    if (cell == NULL && own.counters != NULL && own.cell_count < HR_MAX_CELLS) {
        cell = &own.counters->cells[own.cell_count++];
        cell->device = (int16_t)row.device;
        cell->route = (int8_t)row.route;
        cell->is_write = row.is_write;
        own.counters->cell_count = own.cell_count;
        cells_of(row)[lane] = (uint16_t)own.cell_count;
    }
    pthread_mutex_unlock(&own.lock);
    return cell;
}

static struct hr_cell *find_cell(struct row row, bool *is_shared)
{
    if (row.device >= MAX_GPUS) {
        return NULL;
    }
    struct hr_cell *cell = look_up(row, is_shared);
    return cell != NULL ? cell : add_cell(row, is_shared);
}

static void add(_Atomic uint64_t *counter, uint64_t amount, bool is_shared)
{
    if (is_shared) {
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
    } else {
        uint64_t sum = atomic_load_explicit(counter, memory_order_relaxed) + amount;
        atomic_store_explicit(counter, sum, memory_order_relaxed);
    }
}

static size_t bucket_of(uint64_t value)
{
    return value <= 1 ? 0
                      : hr_min(64 - (uint64_t)__builtin_clzll(value - 1), HR_HISTOGRAM_BUCKETS - 1);
}

void hr_count_success(int device, bool is_write, int route, uint64_t nbytes, uint64_t nanoseconds)
{
    bool is_shared = true;
    struct hr_cell *cell = find_cell((struct row){device, is_write, route}, &is_shared);
    if (cell != NULL) {
        add(&cell->nbytes, nbytes, is_shared);
        add(&cell->nanoseconds, nanoseconds, is_shared);
        add(&cell->sizes[bucket_of(nbytes)], 1, is_shared);
        add(&cell->latencies[bucket_of(nanoseconds)], 1, is_shared);
    }
}

void hr_count_error(int device, bool is_write, int route)
{
    bool is_shared = true;
    struct hr_cell *cell = find_cell((struct row){device, is_write, route}, &is_shared);
    if (cell != NULL) {
        add(&cell->errors, 1, is_shared);
    }
}

const struct hr_counters *hr_own_counters(void)
{
    return own.counters;
}
