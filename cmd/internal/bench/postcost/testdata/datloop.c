/*
 * goloop's single posts, from C through libdat2 and the provider. For each lap it prints
 * the nanoseconds, and the bytes by which the process has grown in an average lap.
 */
#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include <dat2/udat.h>

enum { SIZE = 64 };

#define OK(call)                                        \
	do {                                            \
		if ((call) != DAT_SUCCESS) {            \
			fputs(#call " failed", stderr); \
			exit(1);                        \
		}                                       \
	} while (0)

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long resident_bytes(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss * 1024;
}

static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE evd;
static DAT_LMR_TRIPLET local;

static void connect_endpoint(void)
{
	static char payload[SIZE];
	DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;
	DAT_IA_ATTR attr;
	DAT_PZ_HANDLE pz;
	DAT_LMR_HANDLE lmr;
	DAT_EVENT event;
	DAT_COUNT more;

	OK(dat_ia_open("provider", 8, &async, &ia));
	OK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	OK(dat_pz_create(ia, &pz));
	local = (DAT_LMR_TRIPLET){(uintptr_t)payload, SIZE};
	OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = payload}, SIZE, pz,
			  DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_VA_TYPE_VA, &lmr, &local.lmr_context, NULL, NULL, NULL));
	OK(dat_evd_create(ia, 1024, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG, &evd));
	OK(dat_ep_create(ia, pz, evd, evd, evd, NULL, &ep));
	OK(dat_ep_connect(ep, attr.ia_address_ptr, 1, 60 * 1000 * 1000, 0, NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	OK(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
}

static void lap(int posts)
{
	DAT_RMR_TRIPLET remote = {.segment_length = SIZE};
	DAT_EVENT event;

	for (int i = 0; i < posts; i++) {
		OK(dat_ep_post_rdma_write(ep, 1, &local, (DAT_DTO_COOKIE){.as_64 = 1}, &remote, DAT_COMPLETION_DEFAULT_FLAG));
		OK(dat_evd_dequeue(evd, &event));
		OK(event.event_data.dto_completion_event_data.status);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	int laps = atoi(argv[2]), posts = atoi(argv[3]);

	connect_endpoint();
	lap(posts);
	long before = resident_bytes();

	for (int done = 1; done <= laps; done++) {
		long long start = nanoseconds();

		lap(posts);
		long long elapsed = nanoseconds() - start;
		printf("%lld %ld\n", elapsed, (resident_bytes() - before) / done);
	}
	return 0;
}
