/* Dispatchers and notification objects. */
#include "check.h"

#include <poll.h>
#include <semaphore.h>

CASE("ours", wait_with_threshold)
{
	DAT_EVENT event;
	DAT_COUNT more;

	open_adapter();
	DAT_EVD_HANDLE evd = new_evd(DAT_EVD_SOFTWARE_FLAG);

	OK(post_software(evd, 1));
	OK(post_software(evd, 2));
	for (DAT_TIMEOUT timeout = 0; timeout <= BRIEFLY; timeout += BRIEFLY) {
		FAILS(dat_evd_wait(evd, timeout, 3, &event, &more), DAT_TIMEOUT_EXPIRED, 0);
		EQUAL(more, 2);
	}
	OK(post_software(evd, 3));
	/* Events that are there are delivered, however short the time. */
	for (int i = 0; i < 3; i++) {
		OK(dat_evd_wait(evd, i, 3 - i, &event, &more));
		EQUAL(event.event_data.software_event_data.pointer, i + 1);
		EQUAL(more, 2 - i);
	}
	OK(dat_evd_resize(evd, 1));
	OK(post_software(evd, 4));
	FAILS_WITH(post_software(evd, 5), DAT_QUEUE_FULL);
}

static void *wait_until_unwaitable(void *evd)
{
	DAT_EVENT event;
	DAT_COUNT more;

	FAILS(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more), DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE);
	return NULL;
}

CASE("ours", unwaitable)
{
	pthread_t waiter;

	open_adapter();
	DAT_EVD_HANDLE evd = new_evd(DAT_EVD_SOFTWARE_FLAG);

	OK(pthread_create(&waiter, NULL, wait_until_unwaitable, evd));
	OK(dat_evd_set_unwaitable(evd));
	OK(pthread_join(waiter, NULL));
	OK(dat_evd_clear_unwaitable(evd));
	OK(post_software(evd, 1));
	next_event(evd, DAT_SOFTWARE_EVENT);
}

static DAT_EVD_HANDLE new_evd_on(DAT_CNO_HANDLE cno)
{
	DAT_EVD_HANDLE evd = new_evd(DAT_EVD_SOFTWARE_FLAG);

	OK(dat_evd_modify_cno(evd, cno));
	return evd;
}

CASE("like-c", cno_triggers_once_for_each_event)
{
	DAT_CNO_HANDLE cno;
	DAT_EVD_HANDLE triggered;

	open_adapter();
	OK(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	DAT_EVD_HANDLE evd = new_evd_on(cno);

	for (int i = 0; i < 2; i++) {
		OK(post_software(evd, i));
		OK(dat_cno_wait(cno, PATIENCE, &triggered));
		EQUAL(triggered, evd);
		EQUAL(dat_cno_wait(cno, BRIEFLY, &triggered), DAT_QUEUE_EMPTY);
	}
	OK(dat_evd_disable(evd));
	OK(post_software(evd, 2));
	EQUAL(dat_cno_wait(cno, BRIEFLY, &triggered), DAT_QUEUE_EMPTY);
	OK(dat_evd_enable(evd));
	FAILS(dat_cno_free(cno), DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE);
	OK(dat_evd_free(evd));
	OK(dat_cno_free(cno));
}

static sem_t agent_called;

static void agent(void *seen, DAT_EVD_HANDLE evd)
{
	DAT_EVD_PARAM param;

	OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &param));
	*(DAT_EVD_HANDLE *)seen = evd;
	sem_post(&agent_called);
}

CASE("like-c", cno_with_agent)
{
	DAT_EVD_HANDLE seen, triggered;
	DAT_OS_WAIT_PROXY_AGENT proxy = {&seen, agent};
	DAT_CNO_HANDLE cno;
	DAT_CNO_PARAM param;

	open_adapter();
	sem_init(&agent_called, 0, 0);
	OK(dat_cno_create(ia, proxy, &cno));
	DAT_EVD_HANDLE evd = new_evd_on(cno);

	for (int i = 0; i < 2; i++) {
		OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &param));
		CHECK(param.ia_handle == ia && param.proxy.agent.proxy_agent_func == agent);
		seen = DAT_HANDLE_NULL;
		OK(post_software(evd, i));
		while (sem_wait(&agent_called) != 0)
			;
		EQUAL(seen, evd);
		OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &param));
		EQUAL(param.proxy.agent.proxy_agent_func, NULL);
		OK(dat_cno_wait(cno, PATIENCE, &triggered));
		EQUAL(triggered, evd);
		OK(dat_cno_modify_agent(cno, proxy));
	}
}

CASE("ours", cno_with_descriptor)
{
	struct pollfd descriptor = {.events = POLLIN};
	struct end client, server;
	DAT_EVD_HANDLE triggered;
	DAT_CNO_HANDLE cno;
	DAT_CNO_PARAM param;

	open_connection(&client, &server);
	OK(THROUGH_TABLE(cno_fd_create, providers_handle(ia), &descriptor.fd, &cno));
	OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &param));
	CHECK(param.proxy_type == DAT_PROXY_TYPE_FD && param.proxy.fd == descriptor.fd);
	OK(dat_evd_modify_cno(server.recvs, cno));
	for (int i = 0; i < 3; i++) {
		EQUAL(poll(&descriptor, 1, 0), 0);
		EQUAL(THROUGH_TABLE(cno_trigger, cno, &triggered), DAT_QUEUE_EMPTY);
		post_recv(&server, i);
		post_send(&client, i, DAT_COMPLETION_SUPPRESS_FLAG);
		EQUAL(TEMP_FAILURE_RETRY(poll(&descriptor, 1, PATIENCE / 1000)), 1);
		OK(THROUGH_TABLE(cno_trigger, cno, &triggered));
		EQUAL(triggered, server.recvs);
		next_completion(triggered, i, DAT_DTO_SUCCESS);
	}
	OK(dat_evd_modify_cno(server.recvs, DAT_HANDLE_NULL));
	OK(dat_cno_free(cno));
	CHECK(poll(&descriptor, 1, 0) == 1 && descriptor.revents == POLLNVAL);
}

static void *wait_for_first_message(void *evd)
{
	next_completion(evd, 1, DAT_DTO_SUCCESS);
	return NULL;
}

/* The conformance suite has this for the kernel's devices, which may wake a waiter for less. */
CASE("embedded", solicited_wait)
{
	DAT_EP_PARAM param = {.ep_attr.recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG};
	DAT_UINT64 counters[DCNT_EVD_ALL_COUNTERS] = {};
	DAT_EVENT event;
	DAT_COUNT more;
	pthread_t waiter;

	open_adapter();
	struct end client = new_end(), server = new_end();

	OK(dat_ep_modify(server.ep, DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, &param));
	connect_ends(&client, &server);
	for (int cookie = 0; cookie <= 2; cookie++)
		post_recv(&server, cookie);
	/* A new EVD wakes for its first completion of any kind, so that is spent first. */
	post_send(&client, 0, DAT_COMPLETION_SOLICITED_WAIT_FLAG);
	next_completion(client.requests, 0, DAT_DTO_SUCCESS);
	next_completion(server.recvs, 0, DAT_DTO_SUCCESS);
	EQUAL(DAT_GET_TYPE(dat_evd_wait(server.recvs, 10 * BRIEFLY, 1, &event, &more)), DAT_TIMEOUT_EXPIRED);
	OK(dat_ib_query_counters(server.recvs, DCNT_EVD_WAIT_BLOCKED, counters, 0));
	DAT_UINT64 blocked = counters[DCNT_EVD_WAIT_BLOCKED];

	/* Only a waiter that is asleep already misses a message. */
	OK(pthread_create(&waiter, NULL, wait_for_first_message, server.recvs));
	while (counters[DCNT_EVD_WAIT_BLOCKED] == blocked) {
		sched_yield();
		OK(dat_ib_query_counters(server.recvs, DCNT_EVD_WAIT_BLOCKED, counters, 0));
	}
	post_send(&client, 1, DAT_COMPLETION_DEFAULT_FLAG);
	next_completion(client.requests, 1, DAT_DTO_SUCCESS);
	usleep(BRIEFLY);
	EQUAL(pthread_tryjoin_np(waiter, NULL), EBUSY);
	post_send(&client, 2, DAT_COMPLETION_SOLICITED_WAIT_FLAG);
	OK(pthread_join(waiter, NULL));
	next_completion(server.recvs, 2, DAT_DTO_SUCCESS);
}
