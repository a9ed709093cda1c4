/* The cache folder of remote files, on a real file system and among real processes. */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "base/settings.h"
#include "remote/cache/cache.h"
#include "support/faults.h"
#include "support/files.h"

#define BLOCK HR_CACHE_BLOCK
#define PIECE (16 * HR_KIB)
#define NO_CAP UINT64_MAX

/* Room for so many blocks and their bookkeeping. */
#define CAP(blocks) (((blocks) * BLOCK) + (BLOCK / 2))

static char root[32];
static char folder[64];
static int descriptors_before;

/* Its bytes follow from its numbers and their offset. */
struct object {
    unsigned identity;
    unsigned etag;
    uint64_t size;
    struct hr_cache *cache;
};

struct path {
    char text[160];
};

static struct path path_in_folder(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

static struct path path_of(const struct object *object)
{
    char name[64];
    snprintf(name, sizeof name, "%x-%x-%llu.headrace1", object->identity, object->etag,
             (unsigned long long)object->size);
    return path_in_folder(name);
}

static bool is_stored(const struct object *object)
{
    return access(path_of(object).text, F_OK) == 0;
}

static int try_open(struct object *object)
{
    char identity[16];
    char etag[16];
    snprintf(identity, sizeof identity, "%x", object->identity);
    snprintf(etag, sizeof etag, "%x", object->etag);
    struct hr_cache_key key = {.identity = identity, .etag = etag, .size = object->size};
    return hr_cache_open(folder, &key, &object->cache);
}

static struct object open_object(unsigned identity, unsigned etag, uint64_t size)
{
    struct object object = {.identity = identity, .etag = etag, .size = size};
    assert_ok(try_open(&object));
    return object;
}

static size_t make_piece(const struct object *object, uint64_t offset, char piece[PIECE])
{
    uint64_t stamp[] = {object->identity, object->etag, offset};
    memset(piece, 1 + (int)(offset / PIECE % 255), PIECE);
    memcpy(piece, stamp, sizeof stamp);
    return hr_min(PIECE, object->size - offset);
}

static uint64_t end_of(const struct object *object, uint64_t block)
{
    return hr_min((block + 1) * BLOCK, object->size);
}

static void give_block(const struct object *object, struct hr_cache_fill *fill, uint64_t block)
{
    char piece[PIECE];
    for (uint64_t offset = block * BLOCK; offset < end_of(object, block); offset += PIECE) {
        hr_cache_write(fill, offset, piece, make_piece(object, offset, piece));
    }
    hr_cache_finish_block(fill, block);
}

static bool holds(const struct object *object, uint64_t block)
{
    char expected[PIECE];
    char actual[PIECE];
    bool is_right = hr_cache_has(object->cache, block);
    for (uint64_t at = block * BLOCK; is_right && at < end_of(object, block); at += PIECE) {
        size_t count = make_piece(object, at, expected);
        is_right =
            pread(hr_cache_descriptor(object->cache), actual, count, (off_t)at) == (ssize_t)count &&
            memcmp(actual, expected, count) == 0;
    }
    return is_right;
}

/* How many blocks were granted, or a negative errno. */
static int fill_blocks(const struct object *object, uint64_t cap, uint64_t first, uint64_t count)
{
    uint64_t granted;
    struct hr_cache_fill *fill;
    int rc = hr_cache_begin_fill(object->cache, cap, count, &granted, &fill);
    for (uint64_t i = 0; i < granted; i++) {
        give_block(object, fill, first + i);
    }
    rc = rc < 0 ? rc : hr_cache_end_fill(fill);
    return rc < 0 ? rc : (int)granted;
}

static struct hr_cache_fill *begin(const struct object *object, uint64_t cap, uint64_t count)
{
    uint64_t granted;
    struct hr_cache_fill *fill;
    assert_ok(hr_cache_begin_fill(object->cache, cap, count, &granted, &fill));
    assert_int_equal(granted, count);
    return fill;
}

static uint64_t blocks_on_offer(const struct object *object, uint64_t cap)
{
    uint64_t granted;
    struct hr_cache_fill *fill;
    assert_ok(hr_cache_begin_fill(object->cache, cap, UINT64_MAX, &granted, &fill));
    assert_ok(hr_cache_end_fill(fill));
    return granted;
}

static void let_file_times_advance(void)
{
    hr_sleep(25 * HR_MILLISECOND);
}

/* A closed copy of one block. */
static struct object store(unsigned identity, unsigned etag, uint64_t cap)
{
    struct object object = open_object(identity, etag, BLOCK);
    assert_int_equal(fill_blocks(&object, cap, 0, 1), 1);
    hr_cache_close(object.cache);
    let_file_times_advance();
    return object;
}

static uint64_t bytes_on_disk(void)
{
    glob_t found;
    uint64_t bytes = 0;
    assert_int_equal(glob(path_in_folder("*").text, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        bytes += stat(found.gl_pathv[i], &status) == 0 ? status.st_blocks * S_BLKSIZE : 0;
    }
    globfree(&found);
    return bytes;
}

static void put_file(const char *path, size_t size)
{
    char *bytes = random_bytes(size);
    int fd = open(path, O_CREAT | O_WRONLY, 0600);
    assert_true(fd >= 0 && write(fd, bytes, size) == (ssize_t)size && close(fd) == 0);
    free(bytes);
}

static pid_t start_child(bool (*body)(void *), void *argument)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(60);
        _exit(body(argument) ? 0 : 1);
    }
    return child;
}

static int await_child(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    return status;
}

static void kill_child(pid_t child)
{
    assert_true(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int choose_folder(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "cache-XXXXXX");
    assert_non_null(mkdtemp(root));
    snprintf(folder, sizeof folder, "%s/missing/parents", root);
    descriptors_before = count_entries("/proc/self/fd");
    return 0;
}

static int remove_folder(void **state)
{
    (void)state;
    faults_clear();
    assert_int_equal(remove_tree(root), 0);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors_before);
    return 0;
}

static void blocks_appear_when_the_fill_ends_and_stay(void **state)
{
    (void)state;
    struct object writer = open_object(1, 1, (2 * BLOCK) + 77);
    struct object reader = open_object(1, 1, writer.size);
    struct hr_cache_fill *fill = begin(&writer, HR_AUTO, 3);
    fault_shorten_io(5000);
    give_block(&writer, fill, 2);
    give_block(&writer, fill, 0);
    faults_clear();
    hr_cache_write(fill, BLOCK, "unfinished", 10);
    assert_false(hr_cache_has(reader.cache, 0));
    assert_ok(hr_cache_end_fill(fill));
    assert_true(holds(&reader, 0) && holds(&reader, 2));
    hr_cache_close(writer.cache);
    hr_cache_close(reader.cache);

    assert_ok(try_open(&reader));
    assert_true(holds(&reader, 0) && holds(&reader, 2));
    assert_false(hr_cache_has(reader.cache, 1) || hr_cache_has(reader.cache, 3));
    hr_cache_close(reader.cache);
    struct stat status;
    assert_true(stat(path_of(&reader).text, &status) == 0 && (status.st_mode & 0777) == 0600);
    assert_true(stat(path_in_folder("..").text, &status) == 0 && (status.st_mode & 0777) == 0700);
}

static void another_etag_or_size_starts_empty(void **state)
{
    (void)state;
    store(1, 1, NO_CAP);
    struct object versions[] = {open_object(1, 2, BLOCK), open_object(1, 1, BLOCK - 1)};
    for (size_t i = 0; i < HR_COUNT_OF(versions); i++) {
        assert_false(hr_cache_has(versions[i].cache, 0));
        assert_true(fill_blocks(&versions[i], NO_CAP, 0, 1) == 1 && holds(&versions[i], 0));
        hr_cache_close(versions[i].cache);
    }
}

static void objects_may_be_empty_tiny_or_huge(void **state)
{
    (void)state;
    struct object empty = open_object(1, 1, 0);
    assert_int_equal(blocks_on_offer(&empty, NO_CAP), 0);
    assert_false(hr_cache_has(empty.cache, 0));
    struct object tiny = open_object(2, 1, 100);
    assert_true(fill_blocks(&tiny, CAP(0), 0, 1) == 1 && holds(&tiny, 0));
    struct object huge = open_object(3, 1, (5 * HR_GIB) + 1);
    assert_int_equal(fill_blocks(&huge, CAP(2), 5119, 2), 2);
    assert_true(holds(&huge, 5119) && holds(&huge, 5120) && !hr_cache_has(huge.cache, 1023));
    assert_true(bytes_on_disk() <= CAP(2));
    hr_cache_close(empty.cache);
    hr_cache_close(tiny.cache);
    hr_cache_close(huge.cache);
}

static void the_automatic_cap_is_a_quarter_of_the_free_space(void **state)
{
    (void)state;
    struct statvfs space;
    assert_int_equal(statvfs(root, &space), 0);
    uint64_t quarter = space.f_bavail * space.f_frsize / 4;
    SKIP_UNLESS(quarter < HR_TIB, "a file might not be as long as the test needs");
    struct object object = open_object(1, 1, 2 * quarter);
    assert_in_range(blocks_on_offer(&object, HR_AUTO) * BLOCK, quarter * 3 / 4, quarter * 5 / 4);
    hr_cache_close(object.cache);
}

static void old_versions_go_first_then_the_least_recently_used(void **state)
{
    (void)state;
    struct object oldest = store(1, 1, CAP(3));
    assert_ok(try_open(&oldest));
    struct object unused = store(2, 1, CAP(3));
    struct object outdated = store(3, 1, CAP(3));
    struct object current = store(3, 2, CAP(3));
    assert_true(!is_stored(&outdated) && is_stored(&unused));
    hr_cache_refresh(oldest.cache);
    hr_cache_close(oldest.cache);
    store(4, 1, CAP(3));
    assert_true(!is_stored(&unused) && is_stored(&oldest) && is_stored(&current));
    assert_true(bytes_on_disk() <= CAP(3));
}

static void an_open_copy_is_not_evicted(void **state)
{
    (void)state;
    struct object held = store(1, 1, NO_CAP);
    assert_ok(try_open(&held));
    struct object large = open_object(2, 1, 8 * BLOCK);
    assert_int_equal(fill_blocks(&large, CAP(3), 0, 8), 2);
    assert_true(blocks_on_offer(&large, CAP(3)) == 0 && is_stored(&held));
    hr_cache_close(held.cache);
    assert_true(fill_blocks(&large, CAP(3), 2, 6) == 1 && !is_stored(&held));
    assert_true(bytes_on_disk() <= CAP(3));
    hr_cache_close(large.cache);
}

static void foreign_files_are_neither_counted_nor_removed(void **state)
{
    (void)state;
    static const char *const names[] = {"notes.txt",           "a-b-1",          "a-b.headrace1",
                                        "a-b-1.headrace1.bak", "a-b-.headrace1", "x-b-1.headrace1"};
    struct object object = open_object(1, 1, 8 * BLOCK);
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        put_file(path_in_folder(names[i]).text, BLOCK);
    }
    assert_int_equal(fill_blocks(&object, CAP(2), 0, 8), 2);
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        assert_int_equal(access(path_in_folder(names[i]).text, F_OK), 0);
    }
    hr_cache_close(object.cache);
}

static void a_running_fill_holds_its_room_and_is_not_counted_twice(void **state)
{
    (void)state;
    struct object first = open_object(1, 1, 6 * BLOCK);
    struct object second = open_object(2, 1, 16 * BLOCK);
    struct hr_cache_fill *early = begin(&first, CAP(10), 1);
    struct hr_cache_fill *late = begin(&first, CAP(10), 6);
    assert_int_equal(blocks_on_offer(&second, CAP(10)), 3);
    assert_ok(hr_cache_end_fill(early));
    assert_int_equal(blocks_on_offer(&second, CAP(10)), 4);
    for (uint64_t block = 0; block < 6; block++) {
        give_block(&first, late, block);
        assert_in_range(blocks_on_offer(&second, CAP(10)), 3, 4);
    }
    assert_ok(hr_cache_end_fill(late));
    assert_int_equal(blocks_on_offer(&second, CAP(10)), 4);
    hr_cache_close(first.cache);
    hr_cache_close(second.cache);
}

static bool read_objects_at_random(void *seed)
{
    for (int round = 0; round < 40; round++) {
        struct object object = {.identity = random_below(seed, 4),
                                .etag = random_below(seed, 2),
                                .size = (2 * BLOCK) + 5};
        if (try_open(&object) < 0 || fill_blocks(&object, CAP(6), random_below(seed, 2), 2) < 0) {
            return false;
        }
        for (uint64_t block = 0; block < 3; block++) {
            if (hr_cache_has(object.cache, block) && !holds(&object, block)) {
                return false;
            }
        }
        hr_cache_close(object.cache);
    }
    return true;
}

static void processes_share_the_folder_within_its_cap(void **state)
{
    (void)state;
    store(9, 9, NO_CAP);
    uint64_t seed = test_seed();
    pid_t children[4];
    for (size_t i = 0; i < HR_COUNT_OF(children); i++) {
        seed++;
        children[i] = start_child(read_objects_at_random, &seed);
    }
    for (int look = 0; look < 30; look++) {
        hr_sleep(5 * HR_MILLISECOND);
        /* Stopped, since a listing is no snapshot. One that has ended stays to be awaited. */
        for (size_t i = 0; i < HR_COUNT_OF(children); i++) {
            siginfo_t info;
            kill(children[i], SIGSTOP);
            assert_int_equal(waitid(P_PID, children[i], &info, WSTOPPED | WEXITED | WNOWAIT), 0);
        }
        uint64_t bytes = bytes_on_disk();
        for (size_t i = 0; i < HR_COUNT_OF(children); i++) {
            kill(children[i], SIGCONT);
        }
        assert_true(bytes <= CAP(6));
    }
    for (size_t i = 0; i < HR_COUNT_OF(children); i++) {
        assert_int_equal(await_child(children[i]), 0);
    }
    assert_true(bytes_on_disk() <= CAP(6));
}

struct writer {
    const struct object *object;
    struct hr_cache_fill *shared;
    uint64_t block;
    int granted;
    pthread_t thread;
};

static void *write_two_blocks(void *argument)
{
    struct writer *writer = argument;
    hr_cache_refresh(writer->object->cache);
    give_block(writer->object, writer->shared, writer->block);
    writer->granted = fill_blocks(writer->object, NO_CAP, writer->block + 4, 1);
    return NULL;
}

static void threads_share_a_copy_and_a_fill(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 8 * BLOCK);
    struct hr_cache_fill *fill = begin(&object, NO_CAP, 4);
    struct writer writers[4];
    for (size_t i = 0; i < 4; i++) {
        writers[i] = (struct writer){.object = &object, .shared = fill, .block = i};
        assert_ok(pthread_create(&writers[i].thread, NULL, write_two_blocks, &writers[i]));
    }
    for (size_t i = 0; i < 4; i++) {
        assert_true(pthread_join(writers[i].thread, NULL) == 0 && writers[i].granted == 1);
    }
    assert_ok(hr_cache_end_fill(fill));
    for (uint64_t block = 0; block < 8; block++) {
        assert_true(holds(&object, block));
    }
    hr_cache_close(object.cache);
}

static bool stop_in_mid_fill(void *argument)
{
    const struct object *object = argument;
    uint64_t granted;
    struct hr_cache_fill *fill;
    if (hr_cache_begin_fill(object->cache, NO_CAP, 5, &granted, &fill) == 0) {
        give_block(object, fill, 1);
        give_block(object, fill, 2);
        raise(SIGSTOP);
    }
    return false;
}

static void a_killed_fill_adds_no_block_and_frees_what_it_had_not_written(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 16 * BLOCK);
    assert_int_equal(fill_blocks(&object, NO_CAP, 0, 1), 1);
    pid_t child = start_child(stop_in_mid_fill, &object);
    assert_true(WIFSTOPPED(await_child(child)));
    uint64_t offered = blocks_on_offer(&object, CAP(8));
    kill_child(child);
    assert_in_range(offered, 1, 2);
    hr_cache_close(object.cache);

    assert_ok(try_open(&object));
    assert_true(holds(&object, 0));
    assert_false(hr_cache_has(object.cache, 1) || hr_cache_has(object.cache, 2));
    assert_int_equal(blocks_on_offer(&object, CAP(8)), 5);
    assert_true(fill_blocks(&object, CAP(8), 1, 2) == 2 && holds(&object, 1) && holds(&object, 2));
    hr_cache_close(object.cache);
}

static void a_killed_first_fill_does_not_block_the_next(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 16 * BLOCK);
    pid_t child = start_child(stop_in_mid_fill, &object);
    assert_true(WIFSTOPPED(await_child(child)));
    kill_child(child);
    hr_cache_close(object.cache);
    assert_ok(try_open(&object));
    assert_int_equal(fill_blocks(&object, CAP(2), 0, 16), 2);
    hr_cache_close(object.cache);
}

static void nobody_waits_long_for_a_lock(void **state)
{
    (void)state;
    struct object object = store(1, 1, NO_CAP);
    int copy = open(path_of(&object).text, O_RDWR);
    assert_int_equal(flock(copy, LOCK_EX), 0);
    assert_error(try_open(&object), EBUSY, "locked");
    close(copy);

    assert_ok(try_open(&object));
    int ledger = open(path_in_folder("ledger.headrace1").text, O_RDWR);
    assert_int_equal(fcntl(ledger, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1}), 0);
    uint64_t start = hr_now();
    for (int i = 0; i < 20; i++) {
        assert_int_equal(blocks_on_offer(&object, NO_CAP), 0);
    }
    assert_true(hr_now() - start < 5 * HR_SECOND);
    close(ledger);
    assert_int_equal(blocks_on_offer(&object, NO_CAP), 1);
    hr_cache_close(object.cache);
}

static void expect_fresh_copy(struct object object)
{
    assert_ok(try_open(&object));
    assert_false(hr_cache_has(object.cache, 0));
    assert_true(fill_blocks(&object, NO_CAP, 0, 1) == 1 && holds(&object, 0));
    hr_cache_close(object.cache);
}

static void a_damaged_copy_is_replaced(void **state)
{
    (void)state;
    struct object object = store(1, 1, NO_CAP);
    struct path path = path_of(&object);
    static const off_t lengths[] = {0, 1000, BLOCK + 1, 2 * BLOCK};
    for (size_t i = 0; i < HR_COUNT_OF(lengths); i++) {
        assert_int_equal(truncate(path.text, lengths[i]), 0);
        expect_fresh_copy(object);
    }
    assert_true(rename(path.text, path_in_folder("moved").text) == 0 &&
                symlink("moved", path.text) == 0);
    expect_fresh_copy(object);
    assert_int_equal(access(path_in_folder("moved").text, F_OK), 0);
    assert_true(unlink(path.text) == 0 && mkfifo(path.text, 0600) == 0);
    expect_fresh_copy(object);
    assert_true(unlink(path.text) == 0 && mkdir(path.text, 0700) == 0);
    assert_error(try_open(&object), EISDIR, "directory");
}

static void a_damaged_ledger_is_replaced(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 8 * BLOCK);
    struct path path = path_in_folder("ledger.headrace1");
    put_file(path.text, 100);
    assert_int_equal(blocks_on_offer(&object, CAP(2)), 2);
    assert_true(unlink(path.text) == 0 && mkfifo(path.text, 0600) == 0);
    assert_int_equal(blocks_on_offer(&object, CAP(2)), 0);
    assert_int_equal(blocks_on_offer(&object, CAP(2)), 2);
    hr_cache_close(object.cache);
}

static void another_users_copy_is_refused_and_left(void **state)
{
    (void)state;
    struct object object = store(1, 1, NO_CAP);
    SKIP_UNLESS(chown(path_of(&object).text, geteuid() + 1, (gid_t)-1) == 0, "chown needs root");
    assert_error(try_open(&object), EACCES, "another user");
    store(2, 1, CAP(1));
    assert_true(is_stored(&object));
}

static void a_copy_that_is_cut_while_open_has_nothing(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 2 * BLOCK);
    assert_int_equal(fill_blocks(&object, NO_CAP, 0, 1), 1);
    struct hr_cache_fill *fill = begin(&object, NO_CAP, 1);
    give_block(&object, fill, 1);
    assert_int_equal(truncate(path_of(&object).text, 0), 0);
    assert_error(hr_cache_end_fill(fill), ESTALE, "");
    assert_int_equal(blocks_on_offer(&object, NO_CAP), 0);
    expect_fresh_copy(object);
    assert_false(hr_cache_has(object.cache, 0) || hr_cache_has(object.cache, 1));
    assert_int_equal(blocks_on_offer(&object, NO_CAP), 0);
    hr_cache_close(object.cache);
}

static void a_deleted_folder_still_serves_an_open_copy(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 2 * BLOCK);
    struct hr_cache_fill *fill = begin(&object, NO_CAP, 1);
    give_block(&object, fill, 0);
    assert_int_equal(remove_tree(folder), 0);
    assert_ok(hr_cache_end_fill(fill));
    assert_int_equal(blocks_on_offer(&object, NO_CAP), 0);
    expect_fresh_copy(object);
    assert_true(holds(&object, 0));
    hr_cache_close(object.cache);
}

static bool fill_and_close_what_was_inherited(void *argument)
{
    const struct writer *parent = argument;
    give_block(parent->object, parent->shared, 0);
    bool is_right =
        hr_cache_end_fill(parent->shared) == 0 && fill_blocks(parent->object, NO_CAP, 3, 1) == 1;
    hr_cache_close(parent->object->cache);
    return is_right;
}

static bool idle(void *unused)
{
    (void)unused;
    return pause() == 0;
}

static void a_forked_child_neither_frees_nor_keeps_its_parents_room(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 4 * BLOCK);
    struct object other = open_object(2, 1, 16 * BLOCK);
    struct writer parent = {.object = &object, .shared = begin(&object, NO_CAP, 3)};
    assert_int_equal(await_child(start_child(fill_and_close_what_was_inherited, &parent)), 0);
    assert_true(holds(&object, 3) && !hr_cache_has(object.cache, 0));
    assert_true(blocks_on_offer(&other, CAP(6)) == 2 && is_stored(&object));

    pid_t child = start_child(idle, NULL);
    assert_ok(hr_cache_end_fill(parent.shared));
    hr_cache_close(object.cache);
    uint64_t offered = blocks_on_offer(&other, CAP(6));
    kill_child(child);
    assert_int_equal(offered, 5);
    assert_int_equal(blocks_on_offer(&other, CAP(6)), 6);
    hr_cache_close(other.cache);
}

static bool meet_the_file_size_limit(void *argument)
{
    const struct object *object = argument;
    struct object other = {.identity = 2, .size = 2 * BLOCK};
    uint64_t granted;
    struct hr_cache_fill *fill;
    if (hr_cache_begin_fill(object->cache, NO_CAP, 1, &granted, &fill) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){BLOCK, BLOCK}) < 0) {
        return false;
    }
    give_block(object, fill, 1);
    return hr_cache_end_fill(fill) == -EFBIG && fill_blocks(object, NO_CAP, 0, 1) == -EFBIG &&
           try_open(&other) == -EFBIG && !is_stored(&other);
}

static void a_failing_disk_or_a_size_limit_is_only_an_error(void **state)
{
    (void)state;
    struct object object = open_object(1, 1, 2 * BLOCK);
    assert_int_equal(await_child(start_child(meet_the_file_size_limit, &object)), 0);
    fault_fail(CALL_BUFFERED_IO, 1, 1, ENOSPC);
    assert_error(fill_blocks(&object, NO_CAP, 0, 2), ENOSPC, "space");
    struct hr_cache_fill *fill = begin(&object, NO_CAP, 2);
    fault_fail(CALL_BUFFERED_IO, 100, 1, ENOSPC);
    give_block(&object, fill, 0);
    give_block(&object, fill, 1);
    assert_error(hr_cache_end_fill(fill), ENOSPC, "space");
    fault_fail(CALL_FSYNC, 0, 1, EIO);
    assert_error(fill_blocks(&object, NO_CAP, 0, 2), EIO, "");
    assert_false(hr_cache_has(object.cache, 0) || hr_cache_has(object.cache, 1));
    assert_true(fill_blocks(&object, NO_CAP, 0, 2) == 2 && holds(&object, 1));
    hr_cache_close(object.cache);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    struct hr_cache *cache;
    assert_error(hr_cache_open(folder, &(struct hr_cache_key){"../a", "b", 1}, &cache), EINVAL,
                 "hexadecimal");
    assert_error(hr_cache_open(folder, &(struct hr_cache_key){"a", "b", UINT64_MAX}, &cache), EFBIG,
                 "large");
    struct object object = open_object(1, 1, 2 * BLOCK);
    struct hr_cache_fill *fill = begin(&object, NO_CAP, 1);
    hr_cache_write(fill, object.size - 1, "\1\1", 2);
    assert_error(hr_cache_end_fill(fill), EINVAL, "");
    fill = begin(&object, NO_CAP, 1);
    give_block(&object, fill, 0);
    give_block(&object, fill, 1);
    assert_error(hr_cache_end_fill(fill), EINVAL, "");
    assert_false(hr_cache_has(object.cache, 0));
    hr_cache_close(object.cache);
}

#define CACHE_TEST(function) cmocka_unit_test_setup_teardown(function, choose_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(blocks_appear_when_the_fill_ends_and_stay),
        CACHE_TEST(another_etag_or_size_starts_empty),
        CACHE_TEST(objects_may_be_empty_tiny_or_huge),
        CACHE_TEST(the_automatic_cap_is_a_quarter_of_the_free_space),
        CACHE_TEST(old_versions_go_first_then_the_least_recently_used),
        CACHE_TEST(an_open_copy_is_not_evicted),
        CACHE_TEST(foreign_files_are_neither_counted_nor_removed),
        CACHE_TEST(a_running_fill_holds_its_room_and_is_not_counted_twice),
        CACHE_TEST(processes_share_the_folder_within_its_cap),
        CACHE_TEST(threads_share_a_copy_and_a_fill),
        CACHE_TEST(a_killed_fill_adds_no_block_and_frees_what_it_had_not_written),
        CACHE_TEST(a_killed_first_fill_does_not_block_the_next),
        CACHE_TEST(nobody_waits_long_for_a_lock),
        CACHE_TEST(a_damaged_copy_is_replaced),
        CACHE_TEST(a_damaged_ledger_is_replaced),
        CACHE_TEST(another_users_copy_is_refused_and_left),
        CACHE_TEST(a_copy_that_is_cut_while_open_has_nothing),
        CACHE_TEST(a_deleted_folder_still_serves_an_open_copy),
        CACHE_TEST(a_forked_child_neither_frees_nor_keeps_its_parents_room),
        CACHE_TEST(a_failing_disk_or_a_size_limit_is_only_an_error),
        CACHE_TEST(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
