/* The cases' harness. */
#include "check.h"

static struct {
	const char *kind, *name;
	void (*run)(void);
} cases[64];
static int case_count;

void add_case(const char *kind, const char *name, void (*run)(void))
{
	CHECK(case_count < 64);
	cases[case_count++] = (typeof(cases[0])){kind, name, run};
}

int main(int argc, char **argv)
{
	bool listing = argc == 3 && strcmp(argv[1], "--list") == 0;

	for (int i = 0; i < case_count; i++) {
		if (listing && strcmp(cases[i].kind, argv[2]) == 0)
			puts(cases[i].name);
		if (argc == 2 && strcmp(cases[i].name, argv[1]) == 0) {
			cases[i].run();
			return ia && dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG) != DAT_SUCCESS;
		}
	}
	return listing ? 0 : 2;
}

void equal(uint64_t got, uint64_t want, const char *text, const char *file, int line)
{
	if (got == want)
		return;
	fprintf(stderr, "%s:%d: %s is %#llx, not %#llx\n", file, line, text, (long long)got, (long long)want);
	_exit(1);
}

void need(bool present, const char *what)
{
	if (present)
		return;
	fprintf(stderr, "the adapter has no %s", what);
	_exit(77);
}

bool has_attribute(const char *name)
{
	for (int i = 0; i < provider_attr.num_provider_specific_attr; i++)
		if (strcmp(provider_attr.provider_specific_attr[i].name, name) == 0)
			return strcmp(provider_attr.provider_specific_attr[i].value, "TRUE") == 0;
	return false;
}

DAT_IA_HANDLE ia;
DAT_EVD_HANDLE async_evd;
DAT_PZ_HANDLE pz;
DAT_IA_ATTR ia_attr;
DAT_PROVIDER_ATTR provider_attr;

void open_adapter(void)
{
	OK(dat_ia_open("test", 8, &async_evd, &ia));
	OK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &ia_attr, DAT_PROVIDER_FIELD_ALL, &provider_attr));
	OK(dat_pz_create(ia, &pz));
}

struct memory register_memory(void *bytes, size_t length, DAT_MEM_PRIV_FLAGS privileges)
{
	struct memory m = {bytes};

	OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = bytes}, length, pz, privileges,
			  DAT_VA_TYPE_VA, &m.lmr, &m.lmr_context, &m.rmr_context, NULL, NULL));
	return m;
}

DAT_EVD_HANDLE new_evd(DAT_EVD_FLAGS flags)
{
	DAT_EVD_HANDLE evd;

	OK(dat_evd_create(ia, 32, DAT_HANDLE_NULL, flags, &evd));
	return evd;
}

DAT_EP_ATTR small_attributes(void)
{
	return (DAT_EP_ATTR){.max_recv_dtos = 8, .max_request_dtos = 8, .max_recv_iov = 2, .max_request_iov = 2,
			     .max_rdma_read_in = 2, .max_rdma_read_out = 2};
}

struct end new_end_without_endpoint(void)
{
	return (struct end){
		.recvs = new_evd(DAT_EVD_DTO_FLAG),
		.requests = new_evd(DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG),
		.connection = new_evd(DAT_EVD_CONNECTION_FLAG),
		.memory = register_memory(calloc(1, MEMORY), MEMORY, DAT_MEM_PRIV_ALL_FLAG),
	};
}

struct end new_end(void)
{
	struct end end = new_end_without_endpoint();
	DAT_EP_ATTR attributes = small_attributes();

	OK(dat_ep_create(ia, pz, end.recvs, end.requests, end.connection, &attributes, &end.ep));
	return end;
}

struct listener new_listener(DAT_PSP_FLAGS flags)
{
	struct listener l = {.evd = new_evd(DAT_EVD_CR_FLAG)};

	OK(dat_psp_create_any(ia, &l.qualifier, l.evd, flags, &l.psp));
	return l;
}

void dial(struct end *from, DAT_CONN_QUAL qualifier, const char *private_data)
{
	OK(dat_ep_connect(from->ep, ia_attr.ia_address_ptr, qualifier, PATIENCE, strlen(private_data), (void *)private_data,
			  DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

DAT_CR_HANDLE next_request(DAT_EVD_HANDLE evd)
{
	return next_event(evd, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle;
}

void connect_ends(struct end *client, struct end *server)
{
	struct listener l = new_listener(DAT_PSP_CONSUMER_FLAG);

	dial(client, l.qualifier, "");
	OK(dat_cr_accept(next_request(l.evd), server->ep, 0, NULL));
	next_event(client->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
	next_event(server->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

void open_connection(struct end *client, struct end *server)
{
	open_adapter();
	*client = new_end();
	*server = new_end();
	connect_ends(client, server);
}

void post_recv(struct end *end, uint64_t cookie)
{
	OK(dat_ep_post_recv(end->ep, 1, LOCAL(end->memory, 0, 64), COOKIE(cookie), DAT_COMPLETION_DEFAULT_FLAG));
}

void post_send(struct end *end, uint64_t cookie, DAT_COMPLETION_FLAGS flags)
{
	OK(dat_ep_post_send(end->ep, 1, LOCAL(end->memory, 64, 8), COOKIE(cookie), flags));
}

DAT_RETURN post_software(DAT_EVD_HANDLE evd, uintptr_t value)
{
	DAT_EVENT event = {DAT_SOFTWARE_EVENT, .event_data.software_event_data.pointer = (void *)value};

	return dat_evd_post_se(evd, &event);
}

DAT_EVENT next_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;
	DAT_COUNT more;

	OK(dat_evd_wait(evd, PATIENCE, 1, &event, &more));
	EQUAL(event.event_number, number);
	EQUAL(event.evd_handle, evd);
	return event;
}

DAT_DTO_COMPLETION_EVENT_DATA next_completion(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTO_COMPLETION_STATUS status)
{
	DAT_DTO_COMPLETION_EVENT_DATA data = next_event(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data;

	EQUAL(data.user_cookie.as_64, cookie);
	EQUAL(data.status, status);
	return data;
}
