/* The C side of the measure. It mirrors goloop, which describes the arguments. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <infiniband/verbs.h>

enum { MAX_BATCH = 64, SIZE = 64 };

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		return 2;
	int batch = atoi(argv[1]), laps = atoi(argv[2]), batches = atoi(argv[3]);
	if (batch < 1 || batch > MAX_BATCH)
		return 2;

	static char payload[SIZE];
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_cq *cq = ibv_create_cq(context, MAX_BATCH, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &(struct ibv_qp_init_attr){.send_cq = cq});
	struct ibv_sge sge = {.addr = (uintptr_t)payload, .length = SIZE};
	struct ibv_send_wr wrs[MAX_BATCH], *bad;
	struct ibv_wc wcs[MAX_BATCH];

	for (int i = 0; i < batch; i++)
		wrs[i] = (struct ibv_send_wr){
			.wr_id = i, .next = i + 1 < batch ? &wrs[i + 1] : NULL, .sg_list = &sge, .num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};

	while (laps--) {
		long long start = nanoseconds();

		for (int round = 0; round < batches; round++) {
			if (ibv_post_send(qp, wrs, &bad) || ibv_poll_cq(cq, batch, wcs) != batch)
				return 1;
			for (int i = 0; i < batch; i++)
				if (wcs[i].status != IBV_WC_SUCCESS || wcs[i].wr_id != i)
					return 1;
		}
		printf("%lld 0\n", nanoseconds() - start);
	}
	return 0;
}
