// For LD_PRELOAD: moves the time of day by the seconds that the symbolic link OFFSET spells.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec* now) {
  const int status = (int)syscall(SYS_clock_gettime, clock, now);
  char seconds[32] = {0};
  if (clock == CLOCK_REALTIME && readlink(OFFSET, seconds, sizeof seconds - 1) > 0) now->tv_sec += atol(seconds);
  return status;
}

time_t time(time_t* copy) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (copy != NULL) *copy = now.tv_sec;
  return now.tv_sec;
}
