/* NetPIPE's module was written to DAT 1.2. This lets it compile, unchanged, against 2.0. */
#include <stdint.h>
#include <unistd.h>

#include <dat2/udat.h>

#define target_address virtual_address
#define dat_lmr_create(ia, type, region, length, pz, privileges, ...) \
	dat_lmr_create(ia, type, region, length, pz, privileges, DAT_VA_TYPE_VA, __VA_ARGS__)

/* Its client connects once, without waiting for its server to open the adapter and listen. */
static inline DAT_RETURN connect_until_heard(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier,
					     DAT_TIMEOUT timeout, DAT_COUNT size, void *data, DAT_QOS qos, DAT_CONNECT_FLAGS flags)
{
	for (;;) {
		DAT_RETURN ret = dat_ep_connect(ep, address, qualifier, timeout, size, data, qos, flags);
		DAT_EP_PARAM param;
		DAT_EVENT event;
		DAT_COUNT more;

		if (ret != DAT_SUCCESS)
			return ret;
		do {
			usleep(1000);
			dat_ep_query(ep, DAT_EP_FIELD_ALL, &param);
		} while (param.ep_state == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
		if (param.ep_state == DAT_EP_STATE_CONNECTED)
			return DAT_SUCCESS;
		dat_evd_wait(param.connect_evd_handle, DAT_TIMEOUT_INFINITE, 1, &event, &more);
		dat_ep_reset(ep);
	}
}
#define dat_ep_connect connect_until_heard
