/* Preloaded into the counted server: SQL functions that steer callgrind, and a stopped clock. */
#include "postgres.h"
#include "fmgr.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(start_counting);
PG_FUNCTION_INFO_V1(write_count);

Datum start_counting(PG_FUNCTION_ARGS)
{
    CALLGRIND_START_INSTRUMENTATION;
    PG_RETURN_VOID();
}

Datum write_count(PG_FUNCTION_ARGS)
{
    CALLGRIND_DUMP_STATS;
    PG_RETURN_VOID();
}

/*
 * The extension plans a query afresh after a slow run. Under valgrind most runs are slow, and which
 * ones depends on the machine's load. So the clock that measures durations stands still.
 */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC)
        return syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec) {.tv_sec = 1};
    return 0;
}
