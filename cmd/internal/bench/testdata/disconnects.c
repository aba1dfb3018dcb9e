/*
 * Preloaded into dtestcm, whose own clock leaves out its calls of dat_ep_disconnect.
 * It prints their mean time when the program ends.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double total;
static int calls;

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

unsigned dat_ep_disconnect(void *endpoint, int flags)
{
	static unsigned (*disconnect)(void *, int);

	if (!disconnect)
		disconnect = dlsym(RTLD_NEXT, "dat_ep_disconnect");
	double start = microseconds();
	unsigned status = disconnect(endpoint, flags);

	total += microseconds() - start;
	calls++;
	return status;
}

__attribute__((destructor)) static void report(void)
{
	if (calls)
		printf("Disconnect: %.2f usec\n", total / calls);
}
