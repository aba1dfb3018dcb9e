/* Adapters, handles and return codes. */
#include "check.h"

CASE("like-c", return_codes)
{
	DAT_EVD_HANDLE other_async = DAT_HANDLE_NULL;
	DAT_HANDLE h;
	DAT_EVENT event;
	DAT_COUNT more;

	open_adapter();
	struct end end = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	FAILS(dat_ia_open("test", 0, &other_async, &h), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	FAILS(dat_ia_query(ia, NULL, ~UINT64_C(0), &ia_attr, 0, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	FAILS(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, NULL, 0, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
	FAILS(dat_pz_create(ia, NULL), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	FAILS(dat_evd_create(ia, 0, NULL, DAT_EVD_DTO_FLAG, &h), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	FAILS(dat_evd_create(ia, INT32_MAX, NULL, DAT_EVD_DTO_FLAG, &h), DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
	FAILS(dat_evd_create(ia, 8, pz, DAT_EVD_DTO_FLAG, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_CNO);

	/* Programs compare these with ==, so the class matters. */
	EQUAL(dat_evd_dequeue(end.recvs, &event), DAT_QUEUE_EMPTY);
	EQUAL(dat_evd_wait(end.recvs, BRIEFLY, 1, &event, &more), DAT_TIMEOUT_EXPIRED);
	FAILS(dat_evd_dequeue(end.connection, &event), DAT_QUEUE_EMPTY, 0);
	FAILS(dat_evd_wait(end.connection, BRIEFLY, 1, &event, &more), DAT_TIMEOUT_EXPIRED, 0);
	FAILS(dat_evd_wait(end.recvs, 0, 0, &event, &more), DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	FAILS(post_software(end.recvs, 1), DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);

	FAILS(dat_ep_create(ia, end.recvs, NULL, NULL, NULL, NULL, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_PZ);
	FAILS(dat_ep_create(ia, pz, end.connection, NULL, NULL, NULL, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_RECV);
	FAILS(dat_ep_create(ia, pz, NULL, end.connection, NULL, NULL, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_REQUEST);
	FAILS(dat_ep_create(ia, pz, NULL, NULL, end.recvs, NULL, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_CONN);
	FAILS(dat_ep_disconnect(end.ep, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_UNCONNECTED);
	FAILS(dat_ep_connect(end.ep, NULL, 1, 1, 0, NULL, 0, 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	FAILS(dat_ep_connect(end.ep, ia_attr.ia_address_ptr, l.qualifier, 0, 0, NULL, 0, 0), DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
	FAILS(dat_ep_connect(end.ep, ia_attr.ia_address_ptr, l.qualifier, 1, 0, NULL, DAT_QOS_PREMIUM, 0), DAT_MODEL_NOT_SUPPORTED, 0);
	FAILS(dat_ep_modify(end.ep, DAT_EP_FIELD_EP_STATE, &(DAT_EP_PARAM){}), DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

	FAILS(dat_psp_create(ia, l.qualifier, l.evd, DAT_PSP_CONSUMER_FLAG, &h), DAT_CONN_QUAL_IN_USE, 0);
	FAILS(dat_psp_create(ia, l.qualifier, end.recvs, DAT_PSP_CONSUMER_FLAG, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_CR);
	FAILS(dat_psp_create(ia, l.qualifier, l.evd, 2, &h), DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
	FAILS(dat_rsp_free(l.psp), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_RSP);
}

CASE("like-c", frees_in_use)
{
	open_adapter();
	struct end end = new_end();

	FAILS(dat_pz_free(pz), DAT_INVALID_STATE, DAT_INVALID_STATE_PZ_IN_USE);
	FAILS(dat_evd_free(end.recvs), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
	FAILS(dat_evd_free(async_evd), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
	FAILS(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE, DAT_INVALID_STATE_IA_IN_USE);
	OK(dat_ep_free(end.ep));
	OK(dat_evd_free(end.recvs));
	OK(dat_evd_free(end.requests));
	OK(dat_evd_free(end.connection));
	OK(dat_lmr_free(end.memory.lmr));
	OK(dat_pz_free(pz));
	OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
	ia = DAT_HANDLE_NULL;
}

CASE("like-c", queries)
{
	DAT_PZ_PARAM zone;
	DAT_LMR_PARAM region;
	DAT_EVD_PARAM evd;
	DAT_EP_PARAM ep;
	DAT_PSP_PARAM psp;
	DAT_HANDLE_TYPE type;
	DAT_CONTEXT context;

	open_adapter();
	struct end end = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	CHECK(strcmp(provider_attr.provider_name, "test") == 0 && provider_attr.max_private_data_size >= 48);
	CHECK(ia_attr.max_eps > 0 && has_attribute("DAT_IB_RDMA_READ"));
	EQUAL(ia_attr.extension_supported == DAT_EXTENSION_IB, has_attribute("DAT_IB_IMMED_DATA"));
	OK(dat_pz_query(pz, DAT_PZ_FIELD_ALL, &zone));
	EQUAL(zone.ia_handle, ia);
	OK(dat_lmr_query(end.memory.lmr, DAT_LMR_FIELD_ALL, &region));
	CHECK(region.ia_handle == ia && region.pz_handle == pz && region.region_desc.for_va == end.memory.bytes);
	CHECK(region.length == MEMORY && region.mem_priv == DAT_MEM_PRIV_ALL_FLAG);
	CHECK(region.lmr_context == end.memory.lmr_context && region.rmr_context == end.memory.rmr_context);
	EQUAL(region.registered_address, end.memory.bytes);
	OK(dat_evd_query(end.connection, DAT_EVD_FIELD_ALL, &evd));
	CHECK(evd.ia_handle == ia && evd.evd_qlen >= 32 && evd.evd_flags == DAT_EVD_CONNECTION_FLAG && !evd.cno_handle);
	EQUAL(evd.evd_state, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);
	OK(dat_ep_query(end.ep, DAT_EP_FIELD_ALL, &ep));
	CHECK(ep.ia_handle == ia && ep.pz_handle == pz && ep.ep_state == DAT_EP_STATE_UNCONNECTED && ep.ep_attr.max_recv_dtos == 8);
	CHECK(ep.recv_evd_handle == end.recvs && ep.request_evd_handle == end.requests && ep.connect_evd_handle == end.connection);
	OK(dat_psp_query(l.psp, DAT_PSP_FIELD_ALL, &psp));
	CHECK(psp.ia_handle == ia && psp.conn_qual == l.qualifier && psp.evd_handle == l.evd);

	/* An empty mask asks for nothing. */
	ep.ep_state = DAT_EP_STATE_RESERVED;
	OK(dat_ep_query(end.ep, 0, &ep));
	EQUAL(ep.ep_state, DAT_EP_STATE_RESERVED);

	struct { DAT_HANDLE handle; DAT_HANDLE_TYPE type; } all[] = {
		{ia, DAT_HANDLE_TYPE_IA}, {pz, DAT_HANDLE_TYPE_PZ}, {end.ep, DAT_HANDLE_TYPE_EP}, {l.psp, DAT_HANDLE_TYPE_PSP},
		{async_evd, DAT_HANDLE_TYPE_EVD}, {end.memory.lmr, DAT_HANDLE_TYPE_LMR},
	};
	for (int i = 0; i < 6; i++) {
		OK(dat_get_handle_type(all[i].handle, &type));
		EQUAL(type, all[i].type);
		OK(dat_set_consumer_context(all[i].handle, COOKIE(i + 1)));
		OK(dat_get_consumer_context(all[i].handle, &context));
		EQUAL(context.as_64, i + 1);
	}
}

CASE("like-c", open_query)
{
	DAT_IA_HANDLE queried;

	OK(dat_ib_open_query("test", &queried, DAT_IA_FIELD_ALL, &ia_attr, DAT_PROVIDER_FIELD_ALL, &provider_attr));
	CHECK(ia_attr.max_eps > 0 && provider_attr.num_provider_specific_attr > 0);
	OK(dat_ib_close_query(queried));
}

CASE("ours", shared_async_evd)
{
	DAT_EVD_HANDLE shared = DAT_EVD_ASYNC_EXISTS, queried, overflowing;
	DAT_IA_HANDLE first, third;
	struct end client, server;

	open_adapter();
	first = ia;
	OK(dat_ia_open("test", 0, &shared, &third));
	EQUAL(shared, async_evd);
	OK(dat_ia_close(third, DAT_CLOSE_GRACEFUL_FLAG));
	FAILS(dat_ia_open("test", 8, &pz, &third), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_ASYNC);

	open_connection(&client, &server);
	CHECK(ia != first);
	OK(dat_ia_query(ia, &queried, 0, NULL, 0, NULL));
	EQUAL(queried, shared);
	overflowing = server.recvs;
	OK(dat_evd_resize(overflowing, 1));
	for (int i = 0; i < 2; i++) {
		post_recv(&server, i);
		post_send(&client, i, DAT_COMPLETION_DEFAULT_FLAG);
	}
	OK(dat_ep_disconnect(client.ep, DAT_CLOSE_GRACEFUL_FLAG));
	next_event(server.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	EQUAL(next_event(shared, DAT_ASYNC_ERROR_EVD_OVERFLOW).event_data.asynch_error_event_data.dat_handle, overflowing);
	OK(dat_ia_close(first, DAT_CLOSE_ABRUPT_FLAG));
}

CASE("like-c", evds_of_another_open)
{
	open_adapter();
	DAT_IA_HANDLE first = ia;
	DAT_EVD_HANDLE connection = new_evd(DAT_EVD_CONNECTION_FLAG);
	DAT_EP_ATTR attributes = small_attributes();

	async_evd = DAT_HANDLE_NULL; /* C uDAPL aborts when it closes an adapter that shares one. */
	open_adapter();
	struct end client = new_end(), server = new_end_without_endpoint();

	server.connection = connection;
	OK(dat_ep_create(ia, pz, server.recvs, server.requests, connection, &attributes, &server.ep));
	connect_ends(&client, &server);
	OK(dat_ep_free(server.ep));
	OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	ia = first;
}

CASE("ours", evd_in_use_by_another_open)
{
	open_adapter();
	DAT_IA_HANDLE first = ia, sharing;
	DAT_EVD_HANDLE connection = new_evd(DAT_EVD_CONNECTION_FLAG), requests = new_evd(DAT_EVD_CR_FLAG);
	DAT_EVD_HANDLE async = new_evd(DAT_EVD_ASYNC_FLAG);
	DAT_EP_ATTR attributes = small_attributes();
	DAT_CONN_QUAL qualifier;
	DAT_PSP_HANDLE psp;

	OK(dat_ia_open("test", 0, &async, &sharing));
	FAILS(dat_evd_free(async), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
	OK(dat_ia_close(sharing, DAT_CLOSE_GRACEFUL_FLAG));
	OK(dat_evd_free(async));

	async_evd = DAT_HANDLE_NULL;
	open_adapter();
	struct end client = new_end(), server = new_end_without_endpoint();

	server.connection = connection;
	OK(dat_ep_create(ia, pz, server.recvs, server.requests, connection, &attributes, &server.ep));
	FAILS(dat_evd_free(connection), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
	connect_ends(&client, &server); /* The refusal has left the relay working. */
	OK(dat_ep_free(server.ep));
	OK(dat_evd_free(connection));

	OK(dat_psp_create_any(ia, &qualifier, requests, DAT_PSP_CONSUMER_FLAG, &psp));
	FAILS(dat_evd_free(requests), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE);
	OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	OK(dat_evd_free(requests));
	ia = first;
}

CASE("ours", another_open_outlives_its_evd)
{
	open_adapter();
	DAT_IA_HANDLE first = ia;
	DAT_EVD_HANDLE connection = new_evd(DAT_EVD_CONNECTION_FLAG);
	DAT_EP_ATTR attributes = small_attributes();

	async_evd = DAT_HANDLE_NULL;
	open_adapter();
	struct end client = new_end(), server = new_end_without_endpoint();

	server.connection = connection;
	OK(dat_ep_create(ia, pz, server.recvs, server.requests, connection, &attributes, &server.ep));
	connect_ends(&client, &server);
	OK(dat_ia_close(first, DAT_CLOSE_ABRUPT_FLAG));
	OK(dat_ep_disconnect(server.ep, DAT_CLOSE_GRACEFUL_FLAG));
	next_event(client.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	OK(dat_ep_free(server.ep));
}

CASE("ours", not_implemented)
{
	DAT_BOOLEAN related = DAT_TRUE;
	DAT_HANDLE h;

	open_adapter();
	struct end end = new_end();

	FAILS(THROUGH_TABLE(csp_create, providers_handle(ia), NULL, NULL, NULL, &h), DAT_NOT_IMPLEMENTED, 0);
	FAILS(THROUGH_TABLE(csp_query, pz, DAT_CSP_FIELD_ALL, NULL), DAT_NOT_IMPLEMENTED, 0);
	FAILS(THROUGH_TABLE(csp_free, pz), DAT_NOT_IMPLEMENTED, 0);
	FAILS(THROUGH_TABLE(ep_common_connect, end.ep, NULL, 1, 0, NULL), DAT_NOT_IMPLEMENTED, 0);
	FAILS(THROUGH_TABLE(ep_post_rdma_read_to_rmr, end.ep, NULL, COOKIE(0), NULL, 0), DAT_NOT_IMPLEMENTED, 0);
	FAILS(dat_extension_op(end.ep, DAT_IB_UD_SEND_OP), DAT_NOT_IMPLEMENTED, 0);

	OK(THROUGH_TABLE(ia_ha_related, providers_handle(ia), "other", &related));
	EQUAL(related, DAT_FALSE);
}

/* Gives h to a call of each kind but one. */
static void refused_by_all_but(DAT_HANDLE h, int kind)
{
	DAT_RETURN (*frees[])(DAT_HANDLE) = {
		[DAT_HANDLE_TYPE_EP] = dat_ep_free, [DAT_HANDLE_TYPE_EVD] = dat_evd_free, [DAT_HANDLE_TYPE_LMR] = dat_lmr_free,
		[DAT_HANDLE_TYPE_PSP] = dat_psp_free, [DAT_HANDLE_TYPE_PZ] = dat_pz_free, [DAT_HANDLE_TYPE_RMR] = dat_rmr_free,
		[DAT_HANDLE_TYPE_RSP] = dat_rsp_free, [DAT_HANDLE_TYPE_CNO] = dat_cno_free, [DAT_HANDLE_TYPE_SRQ] = dat_srq_free,
	};

	for (int i = 0; i <= DAT_HANDLE_TYPE_SRQ; i++)
		if (frees[i] && i != kind)
			FAILS_WITH(frees[i](h), DAT_INVALID_HANDLE);
	FAILS_WITH(dat_cr_reject(h, 0, NULL), DAT_INVALID_HANDLE);
	if (kind != DAT_HANDLE_TYPE_EP)
		FAILS_WITH(dat_ep_post_send(h, 0, NULL, COOKIE(0), 0), DAT_INVALID_HANDLE);
}

CASE("process", bad_handles)
{
	DAT_HANDLE h;

	open_adapter();
	struct end end = new_end();

	refused_by_all_but(DAT_HANDLE_NULL, -1);
	refused_by_all_but(pz, DAT_HANDLE_TYPE_PZ);
	refused_by_all_but(end.ep, DAT_HANDLE_TYPE_EP);
	OK(dat_ep_free(end.ep));
	refused_by_all_but(end.ep, -1);

	/* These are never read. The first is a small number. */
	DAT_HANDLE wild[] = {ia, (char *)pz + 1, &h, (void *)-8};
	for (int i = 0; i < 4; i++)
		FAILS(dat_ep_create(ia, wild[i], NULL, NULL, NULL, NULL, &h), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_PZ);

	/* An adapter's handles die with it, and stay readable once libdat2 has unloaded the library. */
	OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	ia = DAT_HANDLE_NULL;
	refused_by_all_but(pz, -1);
	refused_by_all_but(end.recvs, -1);
}

CASE("process", handles_are_reused_late_and_oldest_first)
{
	DAT_PZ_HANDLE first, second, h = NULL;
	int frees = 0;

	open_adapter();
	OK(dat_pz_create(ia, &first));
	OK(dat_pz_create(ia, &second));
	OK(dat_pz_free(first));
	OK(dat_pz_free(second));
	for (; h != first; frees++) {
		CHECK(frees < 100000);
		OK(dat_pz_create(ia, &h));
		OK(dat_pz_free(h));
	}
	CHECK(frees > 4000);
	OK(dat_pz_create(ia, &h));
	EQUAL(h, second);
}

CASE("process", a_panic_stays_in_go)
{
	open_adapter();
	FAILS(dat_lmr_sync_rdma_read(ia, &(DAT_LMR_TRIPLET){}, UINT64_C(1) << 62), DAT_INTERNAL_ERROR, 0);
}

CASE("helper", open_fails)
{
	DAT_IA_HANDLE h;

	FAILS_WITH(dat_ia_open("test", 8, &async_evd, &h), DAT_INVALID_ADDRESS);
}

CASE("helper", print_counters)
{
	open_adapter();
	OK(dat_ib_print_counters(ia, DCNT_IA_PZ_CREATE, 0));
}
