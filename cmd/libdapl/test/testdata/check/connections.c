/* Service points, requests, and an endpoint's life. */
#include "check.h"

static bool same_host(DAT_IA_ADDRESS_PTR a, DAT_IA_ADDRESS_PTR b)
{
	if (a->sa_family == AF_INET6 && b->sa_family == AF_INET6)
		return IN6_ARE_ADDR_EQUAL(&((struct sockaddr_in6 *)a)->sin6_addr, &((struct sockaddr_in6 *)b)->sin6_addr);
	return a->sa_family == b->sa_family && ((struct sockaddr_in *)a)->sin_addr.s_addr == ((struct sockaddr_in *)b)->sin_addr.s_addr;
}

static DAT_EP_STATE state_of(DAT_EP_HANDLE ep)
{
	DAT_EP_STATE state;

	OK(dat_ep_get_status(ep, &state, NULL, NULL));
	return state;
}

CASE("like-c", connection)
{
	DAT_CR_PARAM request;
	DAT_EP_PARAM param;

	open_adapter();
	struct end client = new_end(), server = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	dial(&client, l.qualifier, "hello");
	DAT_CR_ARRIVAL_EVENT_DATA arrival = next_event(l.evd, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;
	CHECK(arrival.sp_handle.psp_handle == l.psp && arrival.conn_qual == l.qualifier);
	CHECK(same_host(arrival.local_ia_address_ptr, ia_attr.ia_address_ptr));
	OK(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &request));
	CHECK(request.private_data_size >= 5 && !request.local_ep_handle);
	CHECK(same_host(request.remote_ia_address_ptr, ia_attr.ia_address_ptr));
	OK(dat_cr_accept(arrival.cr_handle, server.ep, 5, "there"));
	OK(memcmp(request.private_data, "hello", 5));

	DAT_CONNECTION_EVENT_DATA data = next_event(client.connection, DAT_CONNECTION_EVENT_ESTABLISHED).event_data.connect_event_data;
	CHECK(data.ep_handle == client.ep && data.private_data_size >= 5 && memcmp(data.private_data, "there", 5) == 0);
	next_event(server.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
	OK(dat_ep_query(client.ep, DAT_EP_FIELD_ALL, &param));
	CHECK(param.ep_state == DAT_EP_STATE_CONNECTED && param.remote_port_qual == l.qualifier);
	CHECK(same_host(param.remote_ia_address_ptr, ia_attr.ia_address_ptr));
	FAILS(dat_ep_reset(client.ep), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_CONNECTED);

	OK(dat_ep_disconnect(client.ep, DAT_CLOSE_GRACEFUL_FLAG));
	next_event(client.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	next_event(server.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	EQUAL(state_of(server.ep), DAT_EP_STATE_DISCONNECTED);
}

CASE("ours", rejection_reset_handoff_and_duplicate)
{
	open_adapter();
	struct end client = new_end(), server = new_end(), twin = new_end();
	struct listener front = new_listener(DAT_PSP_CONSUMER_FLAG), back = new_listener(DAT_PSP_CONSUMER_FLAG);

	dial(&client, front.qualifier, "");
	DAT_CR_HANDLE cr = next_request(front.evd);
	OK(dat_cr_reject(cr, 2, "no"));
	FAILS(dat_cr_reject(cr, 0, NULL), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_CR);
	OK(memcmp(next_event(client.connection, DAT_CONNECTION_EVENT_PEER_REJECTED).event_data.connect_event_data.private_data, "no", 2));

	OK(dat_ep_reset(client.ep));
	dial(&client, front.qualifier, "");
	OK(dat_cr_handoff(next_request(front.evd), back.qualifier));
	OK(dat_cr_accept(next_request(back.evd), server.ep, 0, NULL));
	next_event(client.connection, DAT_CONNECTION_EVENT_ESTABLISHED);

	OK(dat_ep_dup_connect(twin.ep, client.ep, PATIENCE, 0, NULL, DAT_QOS_BEST_EFFORT));
	next_request(front.evd);
}

CASE("ours", connects_with_the_private_data_of_a_rejection)
{
	static char token[] = "come back with this token";
	DAT_CR_PARAM request;

	open_adapter();
	struct end client = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	dial(&client, l.qualifier, "");
	OK(dat_cr_reject(next_request(l.evd), sizeof(token), token));
	DAT_CONNECTION_EVENT_DATA rejection = next_event(client.connection, DAT_CONNECTION_EVENT_PEER_REJECTED).event_data.connect_event_data;
	OK(dat_ep_reset(client.ep));
	dial(&client, l.qualifier, rejection.private_data);
	OK(dat_cr_query(next_request(l.evd), DAT_CR_FIELD_ALL, &request));
	OK(memcmp(request.private_data, token, strlen(token)));
}

CASE("ours", no_listener)
{
	open_adapter();
	struct end client = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	OK(dat_psp_free(l.psp));
	dial(&client, l.qualifier, "");
	next_event(client.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

CASE("like-c", request_outlives_its_service_point)
{
	open_adapter();
	struct end client = new_end(), server = new_end();
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	dial(&client, l.qualifier, "");
	DAT_CR_HANDLE cr = next_request(l.evd);
	OK(dat_psp_free(l.psp));
	OK(dat_evd_free(l.evd));
	OK(dat_cr_accept(cr, server.ep, 0, NULL));
	next_event(client.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
	next_event(server.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

CASE("ours", reserved_service_point)
{
	DAT_RSP_HANDLE rsp;
	DAT_RSP_PARAM param;
	DAT_CR_PARAM request;

	open_adapter();
	struct end client = new_end(), server = new_end();
	DAT_EVD_HANDLE evd = new_evd(DAT_EVD_CR_FLAG);

	OK(dat_rsp_create(ia, 0, server.ep, evd, &rsp));
	OK(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, &param));
	CHECK(param.ia_handle == ia && param.ep_handle == server.ep && param.evd_handle == evd);
	FAILS(dat_ep_free(server.ep), DAT_INVALID_STATE, DAT_INVALID_STATE_EP_RESERVED);
	dial(&client, param.conn_qual, "");
	DAT_CR_HANDLE cr = next_request(evd);
	OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
	EQUAL(request.local_ep_handle, server.ep);
	OK(dat_rsp_free(rsp));
	OK(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
	next_event(server.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

CASE("ours", provider_makes_the_endpoint)
{
	DAT_CR_PARAM request;
	DAT_EP_PARAM param;

	open_adapter();
	struct end client = new_end(), server = new_end_without_endpoint();
	struct listener l = new_listener(DAT_PSP_PROVIDER_FLAG);

	dial(&client, l.qualifier, "");
	DAT_CR_HANDLE cr = next_request(l.evd);
	OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
	OK(dat_cr_reject(cr, 0, NULL));
	FAILS(dat_ep_free(request.local_ep_handle), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EP);
	next_event(client.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);

	OK(dat_ep_reset(client.ep));
	dial(&client, l.qualifier, "");
	cr = next_request(l.evd);
	OK(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
	server.ep = request.local_ep_handle;
	OK(dat_ep_query(server.ep, DAT_EP_FIELD_ALL, &param));
	CHECK(param.ep_state == DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING && !param.pz_handle && !param.connect_evd_handle);
	FAILS(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL), DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EP);
	param = (DAT_EP_PARAM){.pz_handle = pz, .recv_evd_handle = server.recvs, .connect_evd_handle = server.connection};
	OK(dat_ep_modify(server.ep, DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE, &param));
	post_recv(&server, 1);
	OK(dat_cr_accept(cr, DAT_HANDLE_NULL, 0, NULL));
	next_event(client.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
	post_send(&client, 1, DAT_COMPLETION_DEFAULT_FLAG);
	EQUAL(next_completion(server.recvs, 1, DAT_DTO_SUCCESS).ep_handle, server.ep);
}

CASE("ours", posts_after_a_disconnect_are_flushed_in_order)
{
	struct end client, server;

	open_connection(&client, &server);
	post_recv(&client, 1);
	OK(dat_ep_disconnect(client.ep, DAT_CLOSE_ABRUPT_FLAG));
	post_recv(&client, 2);
	post_send(&client, 3, DAT_COMPLETION_SUPPRESS_FLAG);
	next_event(client.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	post_recv(&client, 4);
	post_send(&client, 5, DAT_COMPLETION_DEFAULT_FLAG);
	next_completion(client.recvs, 1, DAT_DTO_ERR_FLUSHED);
	next_completion(client.recvs, 2, DAT_DTO_ERR_FLUSHED);
	next_completion(client.recvs, 4, DAT_DTO_ERR_FLUSHED);
	next_completion(client.requests, 3, DAT_DTO_ERR_FLUSHED);
	EQUAL(next_completion(client.requests, 5, DAT_DTO_ERR_FLUSHED).ep_handle, client.ep);
}

CASE("ours", events_outlive_their_endpoint)
{
	struct end client, server;

	open_connection(&client, &server);
	post_recv(&server, 1);
	OK(dat_ep_disconnect(client.ep, DAT_CLOSE_ABRUPT_FLAG));
	next_event(server.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
	OK(dat_ep_free(server.ep));
	EQUAL(next_completion(server.recvs, 1, DAT_DTO_ERR_FLUSHED).ep_handle, server.ep);
}
