/* Container limits, read from made-up /proc and /sys trees. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/resources.h"
#include "support/files.h"

static char root[32];

static void start_tree(void)
{
    snprintf(root, sizeof root, "tree-XXXXXX");
    assert_non_null(mkdtemp(root));
}

static void put(const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *stream = fopen(path, "w");
    assert_true(stream != NULL && fputs(text, stream) >= 0 && fclose(stream) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static void expect_and_remove_tree(uint64_t cores, uint64_t memory)
{
    assert_int_equal(hr_measure_cpu_quota(root), cores);
    assert_int_equal(hr_measure_available_memory(root), memory);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH), 0);
}

static void the_tightest_ancestor_binds_in_version_2(void **state)
{
    (void)state;
    start_tree();
    put("proc/self/cgroup", "0::/pod/job\n");
    put("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:     800 kB\n");
    put("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
    put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pod/job/memory.max", "max\n");
    put("sys/fs/cgroup/pod/memory.max", "10000\n");
    put("sys/fs/cgroup/pod/memory.current", "9000\n");
    put("sys/fs/cgroup/pod/memory.stat", "anon 3000\ninactive_file 4000\nactive_file 2000\n");
    expect_and_remove_tree(2, 7000);
}

static void a_version_1_container_sees_its_cgroup_at_the_top(void **state)
{
    (void)state;
    start_tree();
    put("proc/self/cgroup", "5:cpuset:/x\n4:memory:/docker/abc\n2:cpuacct,cpu:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "1500\n");
    put("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 500\ntotal_active_file 0\n");
    expect_and_remove_tree(4, 4000);
}

static void without_limits_the_machine_decides(void **state)
{
    (void)state;
    start_tree();
    put("proc/self/cgroup", "1:cpu:/\n");
    put("proc/meminfo", "MemAvailable: 800 kB\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    expect_and_remove_tree(UINT64_MAX, 800 * HR_KIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_tightest_ancestor_binds_in_version_2),
        TEST(a_version_1_container_sees_its_cgroup_at_the_top),
        TEST(without_limits_the_machine_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
