/* What this machine offers a built library: the instructions that it was compiled for, and how many threads. */

#include <stdio.h>

#if defined(__x86_64__) && defined(__AVX__)
#include <cpuid.h>

/* Marks a function that must run even where the rest of the library cannot. */
#define EGGJA_ANYWHERE __attribute__((target("arch=x86-64")))

/* Why this processor cannot run the library's vector code, or NULL if it can. */
EGGJA_ANYWHERE static const char *eggja_missing_instructions(void) {
    /* The registers that the system saves, as XGETBV gives them. */
    enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe6 };
    unsigned a, b, c, d, saved = 0;
    __cpuid(1, a, b, c, d);
    if (c & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & SAVES_AVX) != SAVES_AVX) return "this library was built for AVX, which this processor lacks";
    __cpuid_count(7, 0, a, b, c, d);
#ifdef __AVX2__
    if (!(b & bit_AVX2)) return "this library was built for AVX2, which this processor lacks";
#endif
#ifdef __AVX512F__
    if (!(b & bit_AVX512F) || (saved & SAVES_AVX512) != SAVES_AVX512)
        return "this library was built for AVX-512, which this processor lacks";
#endif
#ifdef __AVX512VNNI__
    if (!(c & bit_AVX512VNNI)) return "this library was built for VNNI, which this processor lacks";
#elif defined(__AVXVNNI__)
    __cpuid_count(7, 1, a, b, c, d);
    if (!(a & bit_AVXVNNI)) return "this library was built for VNNI, which this processor lacks";
#endif
    return NULL;
}
#elif defined(__ARM_FEATURE_DOTPROD) && defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define EGGJA_ANYWHERE

static const char *eggja_missing_instructions(void) {
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return NULL;
    return "this library was built for Arm's dot products, which this processor lacks";
}
#else
#define EGGJA_ANYWHERE

static const char *eggja_missing_instructions(void) {
    return NULL;
}
#endif

/* The processors that a control group's files allow, or 0 for no limit. The quota and its period are in one
   file, or in two. */
static long eggja_quota(const char *folder, const char *quota_file, const char *period_file) {
    const char *names[2] = {quota_file, period_file};
    long numbers[4] = {0, 0, 0, 0};
    int count = 0;
    for (int which = 0; which < 2 && names[which] != NULL; which++) {
        char path[4352];
        snprintf(path, sizeof path, "%s/%s", folder, names[which]);
        FILE *file = fopen(path, "r");
        if (file == NULL) return 0;
        int found = fscanf(file, "%ld %ld", &numbers[count], &numbers[count + 1]);
        fclose(file);
        if (found < 1) return 0;
        count += found;
    }
    if (numbers[0] <= 0 || numbers[1] <= 0) return 0;
    return numbers[0] > numbers[1] ? numbers[0] / numbers[1] : 1;
}

/* `most`, lowered to the quota of each control group that holds this process, in either version of them. */
static long eggja_within_quotas(long most) {
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (groups == NULL) return most;
    char line[4096], folder[4224];
    while (fgets(line, sizeof line, groups) != NULL) {
        line[strcspn(line, "\n")] = 0;
        int unified = strncmp(line, "0::", 3) == 0;
        char *path = strchr(line, '/');
        if (path == NULL || !(unified || strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:"))) continue;
        for (;;) {
            snprintf(folder, sizeof folder, "/sys/fs/cgroup%s%s", unified ? "" : "/cpu", path);
            long quota = unified ? eggja_quota(folder, "cpu.max", NULL)
                                 : eggja_quota(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us");
            if (quota > 0 && quota < most) most = quota;
            char *last = strrchr(path, '/');
            if (last == NULL) break;
            *last = 0;
        }
    }
    fclose(groups);
    return most;
}

static long eggja_available_threads(void) {
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
    return eggja_within_quotas(count > 1 ? count : 1);
}
