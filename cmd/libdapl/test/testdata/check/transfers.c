/* Posts, memory, shared receive queues and the extensions. */
#include "check.h"

#include <sys/mman.h>

CASE("like-c", send_write_and_read)
{
	struct end client, server;

	open_connection(&client, &server);
	/* C does not check the privilege to read locally. */
	static char text[] = "abcdefgh";
	struct memory source = register_memory(text, 8, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
	DAT_LMR_TRIPLET halves[] = {*LOCAL(source, 4, 4), *LOCAL(source, 0, 4)};

	post_recv(&server, UINT64_MAX);
	OK(dat_ep_post_rdma_write(client.ep, 2, halves, COOKIE(1), REMOTE(server.memory, 100, 8), DAT_COMPLETION_SUPPRESS_FLAG));
	OK(dat_ep_post_send(client.ep, 1, halves, COOKIE(2), DAT_COMPLETION_UNSIGNALLED_FLAG));
	next_completion(client.requests, 2, DAT_DTO_SUCCESS);
	DAT_DTO_COMPLETION_EVENT_DATA data = next_completion(server.recvs, UINT64_MAX, DAT_DTO_SUCCESS);
	CHECK(data.ep_handle == server.ep && data.transfered_length == 4);
	OK(memcmp(server.memory.bytes, "efgh", 4));
	OK(memcmp(server.memory.bytes + 100, "efghabcd", 8));

	OK(dat_ep_post_rdma_read(client.ep, 1, LOCAL(client.memory, 0, 4), COOKIE(3), REMOTE(server.memory, 102, 4), 0));
	next_completion(client.requests, 3, DAT_DTO_SUCCESS);
	OK(memcmp(client.memory.bytes, "ghab", 4));
}

CASE("ours", completions_name_their_operation)
{
	struct end client, server;

	open_connection(&client, &server);
	post_recv(&server, 1);
	post_send(&client, 1, DAT_COMPLETION_DEFAULT_FLAG);
	EQUAL(next_completion(client.requests, 1, DAT_DTO_SUCCESS).operation, DAT_DTO_SEND);
	EQUAL(next_completion(server.recvs, 1, DAT_DTO_SUCCESS).operation, DAT_DTO_RECEIVE);
	OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, 4), COOKIE(2), REMOTE(server.memory, 0, 4), 0));
	EQUAL(next_completion(client.requests, 2, DAT_DTO_SUCCESS).operation, DAT_DTO_RDMA_WRITE);
	OK(dat_ep_post_rdma_read(client.ep, 1, LOCAL(client.memory, 0, 4), COOKIE(3), REMOTE(server.memory, 0, 4), 0));
	EQUAL(next_completion(client.requests, 3, DAT_DTO_SUCCESS).operation, DAT_DTO_RDMA_READ);
}

CASE("ours", posts_are_checked)
{
	struct end client, server;
	DAT_BOOLEAN recvs_idle, requests_idle;
	DAT_COUNT held, span;
	struct memory alias = {};
	DAT_VADDR address;

	open_connection(&client, &server);
	FAILS(dat_ep_post_send(client.ep, -1, NULL, COOKIE(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	FAILS(dat_ep_post_send(client.ep, 1, NULL, COOKIE(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	FAILS(dat_ep_post_send(client.ep, 1, LOCAL(client.memory, -1, 8), COOKIE(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	FAILS(dat_ep_post_recv(client.ep, 1, LOCAL(client.memory, MEMORY, 1), COOKIE(0), 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	FAILS(dat_ep_post_rdma_write(client.ep, 0, NULL, COOKIE(0), NULL, 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG5);

	OK(dat_lmr_create(ia, DAT_MEM_TYPE_LMR, (DAT_REGION_DESCRIPTION){.for_lmr_handle = client.memory.lmr}, 0, pz,
			  DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &alias.lmr, &alias.lmr_context, NULL, NULL, &address));
	alias.bytes = client.memory.bytes;
	EQUAL(address, alias.bytes);
	OK(dat_lmr_sync_rdma_read(ia, LOCAL(alias, 0, MEMORY), 1));
	OK(dat_lmr_free(alias.lmr));
	FAILS_WITH(dat_lmr_sync_rdma_write(ia, LOCAL(alias, 0, 8), 1), DAT_INVALID_PARAMETER);
	FAILS_WITH(dat_ep_post_send(client.ep, 1, LOCAL(alias, 0, 8), COOKIE(0), 0), DAT_PRIVILEGES_VIOLATION);

	for (int i = 0; i < 8; i++)
		post_recv(&client, i);
	FAILS(dat_ep_post_recv(client.ep, 0, NULL, COOKIE(0), 0), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
	OK(dat_ep_get_status(client.ep, NULL, &recvs_idle, &requests_idle));
	CHECK(!recvs_idle && requests_idle);
	OK(dat_ep_recv_query(client.ep, &held, &span));
	CHECK(held == 8 && span == 8);
}

/* Binds rmr to 8 bytes of the server's, and has the client write there. */
static DAT_RMR_CONTEXT bind_and_write(DAT_RMR_HANDLE rmr, struct end *client, struct end *server)
{
	struct memory window = server->memory;
	DAT_RMR_PARAM param;

	OK(dat_rmr_bind(rmr, window.lmr, LOCAL(window, 128, 8), DAT_MEM_PRIV_REMOTE_WRITE_FLAG, DAT_VA_TYPE_VA, server->ep,
			COOKIE(7), 0, &window.rmr_context));
	DAT_RMR_BIND_COMPLETION_EVENT_DATA bound =
		next_event(server->requests, DAT_RMR_BIND_COMPLETION_EVENT).event_data.rmr_completion_event_data;
	CHECK(bound.rmr_handle == rmr && bound.user_cookie.as_64 == 7 && bound.status == DAT_RMR_BIND_SUCCESS);
	OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &param));
	CHECK(param.ia_handle == ia && param.pz_handle == pz && param.rmr_context == window.rmr_context);
	OK(memcmp(&param.lmr_triplet, LOCAL(window, 128, 8), sizeof(DAT_LMR_TRIPLET)));
	FAILS(dat_lmr_free(window.lmr), DAT_INVALID_STATE, DAT_INVALID_STATE_LMR_IN_USE);

	strcpy(client->memory.bytes, "windows");
	OK(dat_ep_post_rdma_write(client->ep, 1, LOCAL(client->memory, 0, 8), COOKIE(1), REMOTE(window, 128, 8), DAT_COMPLETION_SUPPRESS_FLAG));
	post_recv(server, 2);
	return window.rmr_context;
}

CASE("ours", rmr_for_a_zone)
{
	struct end client, server;
	DAT_RMR_HANDLE rmr;
	DAT_RMR_CONTEXT key;

	open_connection(&client, &server);
	need(ia_attr.max_rmrs > 0 && provider_attr.rmr_scope_supported != DAT_RMR_SCOPE_EP, "memory windows for a zone");
	OK(dat_rmr_create(pz, &rmr));
	bind_and_write(rmr, &client, &server);
	post_send(&client, 2, DAT_COMPLETION_DEFAULT_FLAG);
	next_completion(server.recvs, 2, DAT_DTO_SUCCESS);
	OK(strcmp(server.memory.bytes + 128, "windows"));
	OK(dat_rmr_bind(rmr, DAT_HANDLE_NULL, &(DAT_LMR_TRIPLET){}, 0, DAT_VA_TYPE_VA, server.ep, COOKIE(8), 0, &key));
	next_event(server.requests, DAT_RMR_BIND_COMPLETION_EVENT);
	OK(dat_lmr_free(server.memory.lmr));
	OK(dat_rmr_free(rmr));
}

CASE("ours", rmr_for_an_endpoint)
{
	struct end client, server;
	DAT_RMR_HANDLE rmr;

	open_connection(&client, &server);
	need(ia_attr.max_rmrs > 0 && provider_attr.rmr_scope_supported != DAT_RMR_SCOPE_PZ, "memory windows for an endpoint");
	OK(THROUGH_TABLE(rmr_create_for_ep, pz, &rmr));
	DAT_RMR_CONTEXT key = bind_and_write(rmr, &client, &server);
	OK(THROUGH_TABLE(ep_post_send_with_invalidate, client.ep, 0, NULL, COOKIE(2), 0, DAT_TRUE, key));
	DAT_DTO_COMPLETION_EVENT_DATA data = next_completion(server.recvs, 2, DAT_DTO_SUCCESS);
	CHECK(data.operation == DAT_DTO_RECEIVE_WITH_INVALIDATE && data.rmr_context == key);
	OK(strcmp(server.memory.bytes + 128, "windows"));
	OK(dat_rmr_free(rmr));
}

static void expect_async(DAT_HANDLE subject, DAT_COUNT reason)
{
	DAT_ASYNCH_ERROR_EVENT_DATA data = next_event(async_evd, DAT_ASYNC_ERROR_EP_BROKEN).event_data.asynch_error_event_data;

	EQUAL(data.dat_handle, subject);
	EQUAL(data.reason, reason);
}

CASE("ours", shared_receive_queue)
{
	DAT_EP_ATTR attributes = small_attributes();
	DAT_SRQ_HANDLE srq;
	DAT_SRQ_PARAM param;

	open_adapter();
	need(provider_attr.srq_supported, "shared receive queues");
	struct end client = new_end(), server = new_end_without_endpoint();

	OK(dat_srq_create(ia, pz, &(DAT_SRQ_ATTR){.max_recv_dtos = 4, .max_recv_iov = 1}, &srq));
	OK(dat_ep_create_with_srq(ia, pz, server.recvs, server.requests, server.connection, srq, &attributes, &server.ep));
	FAILS(dat_ep_post_recv(server.ep, 0, NULL, COOKIE(0), 0), DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE);
	FAILS(dat_srq_free(srq), DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE);
	DAT_RETURN resized = dat_srq_resize(srq, 8);
	CHECK(resized == DAT_SUCCESS || DAT_GET_TYPE(resized) == DAT_MODEL_NOT_SUPPORTED);
	for (int i = 0; i < 4; i++)
		OK(dat_srq_post_recv(srq, 1, LOCAL(server.memory, 64 * i, 64), COOKIE(i)));
	OK(dat_srq_set_lw(srq, 4));
	OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &param));
	CHECK(param.ia_handle == ia && param.pz_handle == pz && param.low_watermark == 4 && param.outstanding_dto_count == 4);
	EQUAL(param.max_recv_dtos, resized == DAT_SUCCESS ? 8 : 4);

	connect_ends(&client, &server);
	OK(dat_ep_set_watermark(server.ep, 1, DAT_WATERMARK_INFINITE));
	post_send(&client, 0, DAT_COMPLETION_DEFAULT_FLAG);
	expect_async(srq, DAT_SRQ_LOW_WATERMARK_EVENT);
	post_send(&client, 1, DAT_COMPLETION_DEFAULT_FLAG);
	expect_async(server.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
	EQUAL(next_completion(server.recvs, 0, DAT_DTO_SUCCESS).ep_handle, server.ep);

	OK(dat_ep_disconnect(client.ep, DAT_CLOSE_GRACEFUL_FLAG));
	next_event(server.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_async(server.ep, DAT_EP_OTHER_ERROR);
	OK(dat_ep_free(server.ep));
	OK(dat_srq_free(srq));
}

static DAT_IB_EXTENSION_EVENT_DATA next_extension(DAT_EVD_HANDLE evd, DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation)
{
	DAT_EVENT event = next_event(evd, (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT);
	DAT_IB_EXTENSION_EVENT_DATA data;

	memcpy(&data, event.event_extension_data, sizeof(data));
	EQUAL(event.event_data.dto_completion_event_data.operation, operation);
	EQUAL(data.type, type);
	EQUAL(data.status, DAT_OP_SUCCESS);
	return data;
}

CASE("like-c", immediate_data_and_atomics)
{
	static uint64_t word = 40;
	struct end client, server;

	open_connection(&client, &server);
	need(has_attribute("DAT_IB_IMMED_DATA") && has_attribute("DAT_IB_FETCH_AND_ADD"), "immediate data or atomics");
	struct memory target = register_memory(&word, 8, DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
	uint64_t *old = (uint64_t *)client.memory.bytes;

	post_recv(&server, 1);
	OK(dat_ib_post_rdma_write_immed(client.ep, 1, LOCAL(client.memory, 0, 8), COOKIE(1), REMOTE(server.memory, 64, 8), 0x1234abcd, 0));
	next_extension(client.requests, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_DTO_RDMA_WRITE_IMMED);
	EQUAL(next_extension(server.recvs, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED).val.immed.data, 0x1234abcd);

	OK(dat_ib_post_fetch_and_add(client.ep, 2, LOCAL(client.memory, 0, 8), COOKIE(2), REMOTE(target, 0, 8), 0));
	next_extension(client.requests, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD);
	CHECK(*old == 40 && word == 42);
	OK(dat_ib_post_cmp_and_swap(client.ep, 42, 7, LOCAL(client.memory, 0, 8), COOKIE(3), REMOTE(target, 0, 8), 0));
	next_extension(client.requests, DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP);
	CHECK(*old == 42 && word == 7);
}

CASE("ours", counters)
{
	DAT_UINT64 values[DCNT_IA_ALL_COUNTERS];
	struct end client, server;

	open_connection(&client, &server);
	need(ia_attr.extension_supported, "extensions");
	OK(dat_ib_query_counters(ia, DCNT_IA_ALL_COUNTERS, values, 0));
	CHECK(values[DCNT_IA_EP_CREATE] == 2 && values[DCNT_IA_SP_CR_ACCEPTED] == 1 && values[DCNT_IA_EP_FREE] == 0);
	for (int i = 0; i < 2; i++) {
		post_recv(&server, i);
		post_send(&client, i, DAT_COMPLETION_DEFAULT_FLAG);
		next_completion(server.recvs, i, DAT_DTO_SUCCESS);
		OK(dat_ib_query_counters(client.ep, DCNT_EP_POST_SEND_DATA, values, 1));
		EQUAL(values[DCNT_EP_POST_SEND_DATA], 8);
	}
	OK(dat_ib_query_counters(client.ep, DCNT_EP_ALL_COUNTERS, values, 0));
	CHECK(values[DCNT_EP_POST_SEND] == 2 && values[DCNT_EP_POST_SEND_DATA] == 0);
	OK(dat_ib_query_counters(server.recvs, DCNT_EVD_WAIT, values, 0));
	EQUAL(values[DCNT_EVD_WAIT], 2);
	FAILS_WITH(dat_ib_query_counters(pz, 0, values, 0), DAT_INVALID_HANDLE);
}

CASE("embedded", spinning_on_memory)
{
	struct end client, server;

	open_connection(&client, &server);
	volatile char *last = server.memory.bytes + MEMORY - 1;

	for (char round = 1; round <= 50; round++) {
		memset(client.memory.bytes, round, MEMORY);
		OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, MEMORY), COOKIE(0), REMOTE(server.memory, 0, MEMORY), 0));
		while (*last != round)
			sched_yield();
		OK(memcmp(server.memory.bytes, client.memory.bytes, MEMORY));
		next_completion(client.requests, 0, DAT_DTO_SUCCESS);
	}
}

CASE("embedded", a_write_to_unmapped_memory_breaks_only_its_connection)
{
	struct end client, server;

	open_connection(&client, &server);
	void *pages = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct memory gone = register_memory(pages, MEMORY, DAT_MEM_PRIV_ALL_FLAG);

	/* Unlike munmap, this keeps the address from being used again. */
	OK(mprotect(pages, MEMORY, PROT_NONE));
	OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, 64), COOKIE(0), REMOTE(gone, 0, 64), 0));
	next_event(server.connection, DAT_CONNECTION_EVENT_BROKEN);
}
