/*
 * The functions that this package finds with dlsym. TestABI compares each
 * prototype with the real headers.
 *
 *   STATUS(name, parameters, arguments) returns an int that is 0 on success.
 *   OBJECT(type, name, parameters, arguments) returns a pointer, or sets errno.
 *   VOID(name, parameters, arguments) cannot fail, and sends the kernel no command.
 *   ACK(name, parameters, arguments) is VOID, but returns an int that is always 0.
 */
#pragma once

#define VERBS_FUNCTIONS \
	OBJECT(struct ibv_device **, ibv_get_device_list, (int *n), (n)) \
	VOID(ibv_free_device_list, (struct ibv_device **list), (list)) \
	OBJECT(struct ibv_context *, ibv_open_device, (struct ibv_device *dev), (dev)) \
	STATUS(ibv_close_device, (struct ibv_context *ctx), (ctx)) \
	STATUS(ibv_query_device, (struct ibv_context *ctx, struct ibv_device_attr *attr), (ctx, attr)) \
	STATUS(ibv_query_port, (struct ibv_context *ctx, uint8_t port, PORT_ATTR *attr), (ctx, port, attr)) \
	STATUS(ibv_get_async_event, (struct ibv_context *ctx, struct ibv_async_event *event), (ctx, event)) \
	VOID(ibv_ack_async_event, (struct ibv_async_event *event), (event)) \
	OBJECT(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *ctx), (ctx)) \
	STATUS(ibv_dealloc_pd, (struct ibv_pd *pd), (pd)) \
	OBJECT(struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *addr, size_t n, int access), (pd, addr, n, access)) \
	STATUS(ibv_dereg_mr, (struct ibv_mr *mr), (mr)) \
	OBJECT(struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *ctx), (ctx)) \
	STATUS(ibv_destroy_comp_channel, (struct ibv_comp_channel *channel), (channel)) \
	OBJECT(struct ibv_cq *, ibv_create_cq, \
	       (struct ibv_context *ctx, int n, void *user, struct ibv_comp_channel *channel, int vector), \
	       (ctx, n, user, channel, vector)) \
	STATUS(ibv_resize_cq, (struct ibv_cq *cq, int n), (cq, n)) \
	STATUS(ibv_destroy_cq, (struct ibv_cq *cq), (cq)) \
	STATUS(ibv_get_cq_event, (struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user), (channel, cq, user)) \
	VOID(ibv_ack_cq_events, (struct ibv_cq *cq, unsigned n), (cq, n)) \
	OBJECT(struct ibv_srq *, ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr)) \
	STATUS(ibv_modify_srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask)) \
	STATUS(ibv_destroy_srq, (struct ibv_srq *srq), (srq)) \
	OBJECT(struct ibv_qp *, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr), (pd, attr)) \
	STATUS(ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask)) \
	STATUS(ibv_query_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init), \
	       (qp, attr, mask, init)) \
	STATUS(ibv_destroy_qp, (struct ibv_qp *qp), (qp))

/* An older libibverbs lacks these. */
#define OPTIONAL_FUNCTIONS \
	OBJECT(struct ibv_mr *, ibv_reg_mr_iova2, \
	       (struct ibv_pd *pd, void *addr, size_t n, uint64_t iova, unsigned access), (pd, addr, n, iova, access)) \
	OBJECT(struct ibv_mr *, ibv_reg_dmabuf_mr, \
	       (struct ibv_pd *pd, uint64_t offset, size_t n, uint64_t iova, int fd, int access), \
	       (pd, offset, n, iova, fd, access))

#define CM_FUNCTIONS \
	OBJECT(struct rdma_event_channel *, rdma_create_event_channel, (void), ()) \
	VOID(rdma_destroy_event_channel, (struct rdma_event_channel *channel), (channel)) \
	STATUS(rdma_get_cm_event, (struct rdma_event_channel *channel, struct rdma_cm_event **event), (channel, event)) \
	ACK(rdma_ack_cm_event, (struct rdma_cm_event *event), (event)) \
	STATUS(rdma_create_id, (struct rdma_event_channel *channel, struct rdma_cm_id **id, void *user, unsigned space), \
	       (channel, id, user, space)) \
	STATUS(rdma_destroy_id, (struct rdma_cm_id *id), (id)) \
	STATUS(rdma_set_option, (struct rdma_cm_id *id, int level, int name, void *value, size_t n), \
	       (id, level, name, value, n)) \
	STATUS(rdma_bind_addr, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr)) \
	STATUS(rdma_listen, (struct rdma_cm_id *id, int backlog), (id, backlog)) \
	STATUS(rdma_resolve_addr, (struct rdma_cm_id *id, struct sockaddr *src, struct sockaddr *dst, int ms), \
	       (id, src, dst, ms)) \
	STATUS(rdma_resolve_route, (struct rdma_cm_id *id, int ms), (id, ms)) \
	STATUS(rdma_init_qp_attr, (struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask), (id, attr, mask)) \
	STATUS(rdma_connect, (struct rdma_cm_id *id, struct rdma_conn_param *param), (id, param)) \
	STATUS(rdma_establish, (struct rdma_cm_id *id), (id)) \
	STATUS(rdma_accept, (struct rdma_cm_id *id, struct rdma_conn_param *param), (id, param)) \
	STATUS(rdma_reject, (struct rdma_cm_id *id, const void *data, uint8_t n), (id, data, n)) \
	STATUS(rdma_notify, (struct rdma_cm_id *id, unsigned event), (id, event)) \
	STATUS(rdma_disconnect, (struct rdma_cm_id *id), (id))
