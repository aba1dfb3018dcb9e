/*
 * libibverbs and librdmacm in one: an InfiniBand device that moves no data and
 * completes each send queue request as it is posted. Every connect is accepted,
 * and the answer's private data is the path that the ID was given, if any.
 */
#define _GNU_SOURCE
#include <endian.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <infiniband/ib.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type) ((type *)calloc(1, sizeof(type)))

enum { CQ_SIZE = 1024, LIMIT = 1 << 16 };

/* The data path. A CQ has one poster and one poller at a time. */

struct cq {
	struct ibv_cq base;
	atomic_uint head, tail;
	struct ibv_wc ring[CQ_SIZE];
};

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct cq *cq = (struct cq *)qp->send_cq;
	unsigned head = atomic_load_explicit(&cq->head, memory_order_relaxed);

	for (; wr; wr = wr->next)
		if (wr->send_flags & IBV_SEND_SIGNALED)
			cq->ring[head++ % CQ_SIZE] = (struct ibv_wc){.wr_id = wr->wr_id, .qp_num = qp->qp_num};
	atomic_store_explicit(&cq->head, head, memory_order_release);
	return 0;
}

static int poll_cq(struct ibv_cq *base, int n, struct ibv_wc *out)
{
	struct cq *cq = (struct cq *)base;
	unsigned head = atomic_load_explicit(&cq->head, memory_order_acquire);
	unsigned tail = atomic_load_explicit(&cq->tail, memory_order_relaxed);
	int got = 0;

	while (got < n && tail != head)
		out[got++] = cq->ring[tail++ % CQ_SIZE];
	atomic_store_explicit(&cq->tail, tail, memory_order_release);
	return got;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) { return 0; }
static int req_notify_cq(struct ibv_cq *cq, int solicited_only) { return 0; }

/* Verbs. */

static struct ibv_device device = {.name = "instant0", .dev_name = "instant0", .transport_type = IBV_TRANSPORT_IB};

static int release(void *object)
{
	free(object);
	return 0;
}

static int would_block(void)
{
	errno = EAGAIN;
	return -1;
}

struct ibv_device **ibv_get_device_list(int *n)
{
	static struct ibv_device *list[] = {&device, NULL};

	if (n)
		*n = 1;
	return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *dev)
{
	struct ibv_context *ctx = NEW(struct ibv_context);

	ctx->device = dev;
	ctx->async_fd = eventfd(0, EFD_CLOEXEC);
	ctx->ops = (struct ibv_context_ops){
		.post_send = post_send, .post_recv = post_recv, .poll_cq = poll_cq, .req_notify_cq = req_notify_cq};
	return ctx;
}

int ibv_query_device(struct ibv_context *ctx, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.max_mr_size = 1 << 30, .max_qp = LIMIT, .max_qp_wr = CQ_SIZE, .max_sge = 4, .max_sge_rd = 4,
		.max_cq = LIMIT, .max_cqe = CQ_SIZE, .max_mr = LIMIT, .max_pd = LIMIT,
		.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .phys_port_cnt = 1};
	return 0;
}

int ibv_query_port(struct ibv_context *ctx, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;

	attr->state = IBV_PORT_ACTIVE;
	attr->max_msg_sz = 1 << 30;
	attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *ctx)
{
	struct ibv_pd *pd = NEW(struct ibv_pd);

	pd->context = ctx;
	return pd;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *ctx)
{
	struct ibv_comp_channel *channel = NEW(struct ibv_comp_channel);

	channel->fd = eventfd(0, EFD_CLOEXEC);
	return channel;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *ctx, int n, void *user, struct ibv_comp_channel *channel, int vector)
{
	struct cq *cq = NEW(struct cq);

	cq->base.context = ctx;
	cq->base.cqe = CQ_SIZE;
	return &cq->base;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static atomic_uint count;
	struct ibv_qp *qp = NEW(struct ibv_qp);

	qp->context = pd->context;
	qp->send_cq = attr->send_cq;
	qp->qp_num = ++count;
	return qp;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	errno = EOPNOTSUPP;
	return NULL;
}

/* Without this it is as an old rdma-core. The region shows the call's arguments. */
#ifdef DMABUF
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t n, uint64_t iova, int fd, int access)
{
	if (fcntl(fd, F_GETFD) < 0)
		return NULL;
	struct ibv_mr *mr = NEW(struct ibv_mr);

	*mr = (struct ibv_mr){.pd = pd, .length = n, .handle = fd, .lkey = access, .rkey = iova == offset ? offset >> 12 : 0};
	return mr;
}
#endif

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t n, int access) { return NEW(struct ibv_mr); }
void ibv_free_device_list(struct ibv_device **list) {}
int ibv_close_device(struct ibv_context *ctx) { return close(ctx->async_fd) | release(ctx); }
int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) { return close(channel->fd) | release(channel); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return release(pd); }
int ibv_dereg_mr(struct ibv_mr *mr) { return release(mr); }
int ibv_destroy_cq(struct ibv_cq *cq) { return release(cq); }
int ibv_destroy_qp(struct ibv_qp *qp) { return release(qp); }
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) { return 0; }
int ibv_get_async_event(struct ibv_context *ctx, struct ibv_async_event *event) { return would_block(); }
int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) { return would_block(); }
void ibv_ack_async_event(struct ibv_async_event *event) {}
void ibv_ack_cq_events(struct ibv_cq *cq, unsigned n) {}
int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init) { return EOPNOTSUPP; }
int ibv_resize_cq(struct ibv_cq *cq, int n) { return EOPNOTSUPP; }
int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask) { return EOPNOTSUPP; }
int ibv_destroy_srq(struct ibv_srq *srq) { return EOPNOTSUPP; }

/* The connection manager. A channel is a pipe of pointers to events. */

struct channel {
	struct rdma_event_channel base;
	int input;
};

struct id {
	struct rdma_cm_id base;
	struct ibv_sa_path_rec found;
	struct ibv_path_data given;
};

static int raise_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, struct rdma_conn_param conn)
{
	struct rdma_cm_event *event = NEW(struct rdma_cm_event);

	*event = (struct rdma_cm_event){.id = id, .event = type, .param.conn = conn};
	return write(((struct channel *)id->channel)->input, &event, sizeof event) < 0 ? -1 : 0;
}

static int raise_plain(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	return raise_event(id, type, (struct rdma_conn_param){0});
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return NULL;
	struct channel *channel = NEW(struct channel);
	*channel = (struct channel){{ends[0]}, ends[1]};
	return &channel->base;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	close(channel->fd);
	close(((struct channel *)channel)->input);
	free(channel);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return read(channel->fd, event, sizeof *event) < 0 ? -1 : 0;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *user, enum rdma_port_space space)
{
	static struct ibv_context shared = {.device = &device};

	*id = &NEW(struct id)->base;
	**id = (struct rdma_cm_id){.channel = channel, .verbs = &shared, .port_num = 1};
	return 0;
}

static void copy_address(struct sockaddr_storage *to, const struct sockaddr *from)
{
	if (from && from->sa_family != AF_IB)
		memcpy(to, from, from->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
}

/* This port's GID ends in 1, and that of every IP address in 2. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src, struct sockaddr *dst, int ms)
{
	struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;

	copy_address(&id->route.addr.src_storage, src);
	copy_address(&id->route.addr.dst_storage, dst);
	*ib = (struct rdma_ib_addr){.sgid.raw[15] = 1, .dgid.raw[15] = 2, .pkey = 0xffff};
	if (dst->sa_family == AF_IB) {
		memcpy(&ib->dgid, &((struct sockaddr_ib *)dst)->sib_addr, sizeof ib->dgid);
		ib->pkey = ((struct sockaddr_ib *)dst)->sib_pkey;
	}
	return raise_plain(id, RDMA_CM_EVENT_ADDR_RESOLVED);
}

/* A port's LID is the last byte of its GID, and there is no path to LID 0. */
int rdma_resolve_route(struct rdma_cm_id *id, int ms)
{
	struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;

	if (!ib->dgid.raw[15]) {
		errno = EHOSTUNREACH;
		return -1;
	}
	id->route.num_paths = 1;
	id->route.path_rec = &((struct id *)id)->found;
	*id->route.path_rec = (struct ibv_sa_path_rec){
		.sgid = ib->sgid, .dgid = ib->dgid, .slid = htobe16(ib->sgid.raw[15]), .dlid = htobe16(ib->dgid.raw[15]),
		.pkey = ib->pkey, .hop_limit = 9, .mtu = IBV_MTU_4096, .rate = IBV_RATE_100_GBPS, .packet_life_time = 18};
	return raise_plain(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t n)
{
	if (level != RDMA_OPTION_IB)
		return 0;
	if (name != RDMA_OPTION_IB_PATH || n != sizeof(struct ibv_path_data) || id->route.num_paths)
		return EINVAL;
	memcpy(&((struct id *)id)->given, value, n);
	return raise_plain(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	struct rdma_conn_param answer = *param;

	answer.private_data = &((struct id *)id)->given;
	answer.private_data_len = sizeof(struct ibv_path_data);
	return raise_event(id, RDMA_CM_EVENT_CONNECT_RESPONSE, answer);
}

/* An ID is never freed, since the pipe may still hold an event that names it. */
int rdma_destroy_id(struct rdma_cm_id *id) { return 0; }
int rdma_ack_cm_event(struct rdma_cm_event *event) { return release(event); }
int rdma_disconnect(struct rdma_cm_id *id) { return raise_plain(id, RDMA_CM_EVENT_DISCONNECTED); }
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr) { return 0; }
int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask) { return 0; }
int rdma_establish(struct rdma_cm_id *id) { return 0; }
int rdma_listen(struct rdma_cm_id *id, int backlog) { return EOPNOTSUPP; }
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param) { return EOPNOTSUPP; }
int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t n) { return EOPNOTSUPP; }
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event) { return EOPNOTSUPP; }
