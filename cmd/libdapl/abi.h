/*
 * The part of DAT 2.0's binary interface that the provider uses, so that it builds
 * with no DAT headers installed. The names are DAT's, which lets a test compare every
 * size, offset and constant here with the system's headers.
 *
 * Handles, cookies and addresses are integers here, where DAT has pointers. A program
 * may put any value in one, and Go's runtime takes a small pointer for a corrupt one.
 */
#ifndef UDAPL_ABI_H
#define UDAPL_ABI_H

#include <stdint.h>
#include <sys/socket.h>

typedef uintptr_t DAT_HANDLE;
typedef uint32_t DAT_RETURN;
typedef uint32_t DAT_RETURN_SUBTYPE;
typedef uint32_t DAT_HANDLE_TYPE;
typedef uint32_t DAT_BOOLEAN;
typedef uint32_t DAT_TIMEOUT;
typedef uint32_t DAT_CLOSE_FLAGS;
typedef uint32_t DAT_COMPLETION_FLAGS;
typedef uint32_t DAT_CONNECT_FLAGS;
typedef uint32_t DAT_EVD_FLAGS;
typedef uint32_t DAT_PSP_FLAGS;
typedef uint32_t DAT_MEM_PRIV_FLAGS;
typedef uint32_t DAT_MEM_TYPE;
typedef uint32_t DAT_VA_TYPE;
typedef uint32_t DAT_QOS;
typedef uint32_t DAT_EP_STATE;
typedef uint32_t DAT_LMR_CONTEXT;
typedef uint32_t DAT_RMR_CONTEXT;
typedef int DAT_COUNT;
typedef uint64_t DAT_CONTEXT;
typedef uint64_t DAT_CONN_QUAL;
typedef uint64_t DAT_VADDR;
typedef uint64_t DAT_VLEN;

/* Return codes. The types that are not here are those of package dat. */
#define DAT_CLASS_ERROR 0x80000000
enum { DAT_SUCCESS = 0, DAT_NOT_IMPLEMENTED = 0x3fff0000, DAT_INVALID_STATE = 0x70000 };
enum {
	DAT_NO_SUBTYPE = 0,
	DAT_RESOURCE_MEMORY = 2, DAT_RESOURCE_TEVD = 5, DAT_RESOURCE_SRQ = 10,

	DAT_INVALID_HANDLE_IA = 11, DAT_INVALID_HANDLE_EP, DAT_INVALID_HANDLE_LMR, DAT_INVALID_HANDLE_RMR,
	DAT_INVALID_HANDLE_PZ, DAT_INVALID_HANDLE_PSP, DAT_INVALID_HANDLE_RSP, DAT_INVALID_HANDLE_CR,
	DAT_INVALID_HANDLE_CNO, DAT_INVALID_HANDLE_EVD_CR, DAT_INVALID_HANDLE_EVD_REQUEST,
	DAT_INVALID_HANDLE_EVD_RECV, DAT_INVALID_HANDLE_EVD_CONN, DAT_INVALID_HANDLE_EVD_ASYNC,
	DAT_INVALID_HANDLE_SRQ, DAT_INVALID_HANDLE1 = 27,

	DAT_INVALID_ARG1 = 37, DAT_INVALID_ARG2, DAT_INVALID_ARG3, DAT_INVALID_ARG4, DAT_INVALID_ARG5,
	DAT_INVALID_ARG6, DAT_INVALID_ARG7, DAT_INVALID_ARG8, DAT_INVALID_ARG9, DAT_INVALID_ARG10,

	DAT_INVALID_STATE_EP_UNCONNECTED = 47, DAT_INVALID_STATE_EP_ACTCONNPENDING,
	DAT_INVALID_STATE_EP_PASSCONNPENDING, DAT_INVALID_STATE_EP_TENTCONNPENDING, DAT_INVALID_STATE_EP_CONNECTED,
	DAT_INVALID_STATE_EP_DISCONNECTED, DAT_INVALID_STATE_EP_RESERVED, DAT_INVALID_STATE_EP_COMPLPENDING,
	DAT_INVALID_STATE_EP_DISCPENDING, DAT_INVALID_STATE_EP_NOTREADY = 57,
	DAT_INVALID_STATE_CNO_IN_USE = 67, DAT_INVALID_STATE_CNO_DEAD,
	DAT_INVALID_STATE_EVD_UNWAITABLE = 73, DAT_INVALID_STATE_EVD_IN_USE,
	DAT_INVALID_STATE_IA_IN_USE = 80, DAT_INVALID_STATE_LMR_IN_USE, DAT_INVALID_STATE_PZ_IN_USE = 83,
	DAT_INVALID_STATE_SRQ_IN_USE = 87, DAT_INVALID_STATE_SRQ_SHUTDOWN,

	DAT_INVALID_ADDRESS_UNSUPPORTED = 97, DAT_INVALID_ADDRESS_MALFORMED = 99,
};

enum { DAT_FALSE = 0, DAT_TRUE = 1, DAT_NAME_MAX_LENGTH = 256 };
#define DAT_TIMEOUT_INFINITE 0xffffffff
enum { DAT_WATERMARK_INFINITE = -1, DAT_VALUE_UNKNOWN = -2 };

enum {
	DAT_HANDLE_TYPE_CR, DAT_HANDLE_TYPE_EP, DAT_HANDLE_TYPE_EVD, DAT_HANDLE_TYPE_IA, DAT_HANDLE_TYPE_LMR,
	DAT_HANDLE_TYPE_PSP, DAT_HANDLE_TYPE_PZ, DAT_HANDLE_TYPE_RMR, DAT_HANDLE_TYPE_RSP, DAT_HANDLE_TYPE_CNO,
	DAT_HANDLE_TYPE_SRQ, DAT_HANDLE_TYPE_CSP,
};

/* The registry and the adapter. */
enum { DAT_EVD_ASYNC_EXISTS = 1, DAT_CLOSE_ABRUPT_FLAG = 0, DAT_CLOSE_GRACEFUL_FLAG = 1 };
enum { DAT_EXTENSION_IB = 1, DAT_IB_EXTENSION_VERSION = 209, DAT_OPTIMAL_ALIGNMENT = 256 };
enum { DAT_PSP_CREATES_EP_IFASKED = 1 };
#define DAT_IA_FIELD_ALL 0x3fffffffff
#define DAT_PROVIDER_FIELD_ALL 0x7fffffff

typedef struct {
	char ia_name[DAT_NAME_MAX_LENGTH];
	uint32_t dapl_version_major, dapl_version_minor;
	DAT_BOOLEAN is_thread_safe;
} DAT_PROVIDER_INFO;

typedef struct {
	char *name, *value;
} DAT_NAMED_ATTR;

typedef struct {
	char adapter_name[DAT_NAME_MAX_LENGTH], vendor_name[DAT_NAME_MAX_LENGTH];
	uint32_t hardware_version_major, hardware_version_minor, firmware_version_major, firmware_version_minor;
	uintptr_t ia_address_ptr;
	DAT_COUNT max_eps, max_dto_per_ep, max_rdma_read_per_ep_in, max_rdma_read_per_ep_out;
	DAT_COUNT max_evds, max_evd_qlen, max_iov_segments_per_dto, max_lmrs;
	uint32_t max_lmr_block_size;
	DAT_VADDR max_lmr_virtual_address;
	DAT_COUNT max_pzs;
	uint32_t max_message_size, max_rdma_size;
	DAT_COUNT max_rmrs;
	DAT_VADDR max_rmr_target_address;
	DAT_COUNT max_srqs, max_ep_per_srq, max_recv_per_srq;
	DAT_COUNT max_iov_segments_per_rdma_read, max_iov_segments_per_rdma_write, max_rdma_read_in, max_rdma_read_out;
	DAT_BOOLEAN max_rdma_read_per_ep_in_guaranteed, max_rdma_read_per_ep_out_guaranteed, zb_supported;
	uint32_t extension_supported;
	DAT_COUNT extension_version, num_transport_attr;
	uintptr_t transport_attr;
	DAT_COUNT num_vendor_attr;
	uintptr_t vendor_attr;
} DAT_IA_ATTR;

typedef struct {
	char provider_name[DAT_NAME_MAX_LENGTH];
	uint32_t provider_version_major, provider_version_minor, dapl_version_major, dapl_version_minor;
	DAT_MEM_TYPE lmr_mem_types_supported;
	uint32_t iov_ownership_on_return;
	DAT_QOS dat_qos_supported;
	DAT_COMPLETION_FLAGS completion_flags_supported;
	DAT_BOOLEAN is_thread_safe;
	DAT_COUNT max_private_data_size;
	DAT_BOOLEAN supports_multipath;
	uint32_t ep_creator, pz_support, optimal_buffer_alignment;
	DAT_BOOLEAN evd_stream_merging_supported[6][6], srq_supported;
	DAT_COUNT srq_watermarks_supported;
	DAT_BOOLEAN srq_ep_pz_difference_supported;
	DAT_COUNT srq_info_supported, ep_recv_info_supported;
	DAT_BOOLEAN lmr_sync_req, dto_async_return_guaranteed;
	DAT_BOOLEAN rdma_write_for_rdma_read_req, rdma_read_lmr_rmr_context_exposure;
	uint32_t rmr_scope_supported;
	DAT_BOOLEAN is_signal_safe, ha_supported;
	uint32_t ha_loadbalancing;
	DAT_COUNT num_provider_specific_attr;
	uintptr_t provider_specific_attr;
} DAT_PROVIDER_ATTR;

/* Memory. */
enum { DAT_MEM_TYPE_VIRTUAL, DAT_MEM_TYPE_LMR, DAT_MEM_TYPE_SHARED_VIRTUAL };
enum { DAT_VA_TYPE_VA = 0, DAT_RMR_SCOPE_ANY = 2 };

typedef struct {
	DAT_HANDLE ia_handle;
} DAT_PZ_PARAM;

/* This is the largest member of DAT_REGION_DESCRIPTION. Each of the others is its first word. */
typedef struct {
	uintptr_t virtual_address, shared_memory_id;
} DAT_SHARED_MEMORY;

typedef struct {
	DAT_VADDR virtual_address;
	uint32_t segment_length;
	DAT_LMR_CONTEXT lmr_context;
} DAT_LMR_TRIPLET;

typedef struct {
	DAT_VADDR virtual_address;
	uint32_t segment_length;
	DAT_RMR_CONTEXT rmr_context;
} DAT_RMR_TRIPLET;

typedef struct {
	DAT_HANDLE ia_handle;
	DAT_MEM_TYPE mem_type;
	DAT_SHARED_MEMORY region_desc;
	DAT_VLEN length;
	DAT_HANDLE pz_handle;
	DAT_MEM_PRIV_FLAGS mem_priv;
	DAT_VA_TYPE va_type;
	DAT_LMR_CONTEXT lmr_context;
	DAT_RMR_CONTEXT rmr_context;
	DAT_VLEN registered_size;
	DAT_VADDR registered_address;
} DAT_LMR_PARAM;

typedef struct {
	DAT_HANDLE ia_handle, pz_handle;
	DAT_LMR_TRIPLET lmr_triplet;
	DAT_MEM_PRIV_FLAGS mem_priv;
	DAT_RMR_CONTEXT rmr_context;
	uint32_t rmr_scope;
	DAT_VA_TYPE va_type;
} DAT_RMR_PARAM;

/* Dispatchers and notification objects. */
enum { DAT_EVD_STATE_ENABLED = 1, DAT_EVD_STATE_DISABLED = 2, DAT_EVD_STATE_WAITABLE = 4, DAT_EVD_STATE_UNWAITABLE = 8 };
enum { DAT_PROXY_TYPE_AGENT = 1, DAT_PROXY_TYPE_FD = 2 };

typedef struct {
	DAT_HANDLE ia_handle;
	DAT_COUNT evd_qlen;
	uint32_t evd_state;
	DAT_HANDLE cno_handle;
	DAT_EVD_FLAGS evd_flags;
} DAT_EVD_PARAM;

typedef struct {
	uintptr_t instance_data, proxy_agent_func;
} DAT_OS_WAIT_PROXY_AGENT;

/* The proxy is a union of the agent and a descriptor. */
typedef struct {
	DAT_HANDLE ia_handle;
	uint32_t proxy_type;
	DAT_OS_WAIT_PROXY_AGENT proxy;
} DAT_CNO_PARAM;

/* Events. Their numbers, operations and statuses are those of package dat, but for these. */
enum { DAT_IB_DTO_EVENT = 0x40000 };
enum { DAT_IB_FETCH_AND_ADD, DAT_IB_CMP_AND_SWAP, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_RECV_IMMED_DATA };
enum { DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT = 2, DAT_SRQ_LOW_WATERMARK_EVENT = 2, DAT_EP_OTHER_ERROR = 1 };

/* The data is a union of the structures that follow. */
typedef struct {
	uint32_t event_number;
	DAT_HANDLE evd_handle;
	uint64_t event_data[5], event_extension_data[8];
} DAT_EVENT;

typedef struct {
	DAT_HANDLE ep_handle;
	DAT_CONTEXT user_cookie;
	uint32_t status, transfered_length, operation;
	DAT_RMR_CONTEXT rmr_context;
} DAT_DTO_COMPLETION_EVENT_DATA;

typedef struct {
	DAT_HANDLE rmr_handle;
	DAT_CONTEXT user_cookie;
	uint32_t status;
} DAT_RMR_BIND_COMPLETION_EVENT_DATA;

typedef struct {
	DAT_HANDLE sp_handle;
	uintptr_t local_ia_address_ptr;
	DAT_CONN_QUAL conn_qual;
	DAT_HANDLE cr_handle;
	DAT_BOOLEAN truncate_flag;
} DAT_CR_ARRIVAL_EVENT_DATA;

typedef struct {
	DAT_HANDLE ep_handle;
	DAT_COUNT private_data_size;
	uintptr_t private_data;
} DAT_CONNECTION_EVENT_DATA;

typedef struct {
	DAT_HANDLE dat_handle;
	DAT_COUNT reason;
} DAT_ASYNCH_ERROR_EVENT_DATA;

typedef struct {
	uintptr_t pointer;
} DAT_SOFTWARE_EVENT_DATA;

/* The value is the immediate data. The last two fields are for datagrams. */
typedef struct {
	uint32_t type, status, val;
	uint64_t remote_ah[5];
	DAT_CONTEXT context;
} DAT_IB_EXTENSION_EVENT_DATA;

/* Endpoints and shared receive queues. */
enum { DAT_SERVICE_TYPE_RC = 0, DAT_QOS_BEST_EFFORT = 0, DAT_CONNECT_DEFAULT_FLAG = 0, DAT_SRQ_STATE_OPERATIONAL = 1 };
enum { DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x02, DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10 };
enum {
	DAT_EP_FIELD_PZ_HANDLE = 1 << 7, DAT_EP_FIELD_RECV_EVD_HANDLE = 1 << 8, DAT_EP_FIELD_REQUEST_EVD_HANDLE = 1 << 9,
	DAT_EP_FIELD_CONNECT_EVD_HANDLE = 1 << 10, DAT_EP_FIELD_SRQ_HANDLE = 1 << 11,
	DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE = 1 << 12, DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE = 1 << 13,
	DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE = 1 << 14, DAT_EP_FIELD_EP_ATTR_QOS = 1 << 15,
	DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS = 1 << 16, DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS = 1 << 17,
	DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS = 1 << 18, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS = 1 << 19,
	DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV = 1 << 20, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV = 1 << 21,
	DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN = 1 << 22, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT = 1 << 23,
	DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW = 1 << 24, DAT_EP_FIELD_EP_ATTR_ALL = 0x7ffff000, DAT_EP_FIELD_ALL = 0x7fffffff,
};

typedef struct {
	uint32_t service_type, max_message_size, max_rdma_size;
	DAT_QOS qos;
	DAT_COMPLETION_FLAGS recv_completion_flags, request_completion_flags;
	DAT_COUNT max_recv_dtos, max_request_dtos, max_recv_iov, max_request_iov, max_rdma_read_in, max_rdma_read_out;
	DAT_COUNT srq_soft_hw, max_rdma_read_iov, max_rdma_write_iov, ep_transport_specific_count;
	uintptr_t ep_transport_specific;
	DAT_COUNT ep_provider_specific_count;
	uintptr_t ep_provider_specific;
} DAT_EP_ATTR;

typedef struct {
	DAT_HANDLE ia_handle;
	DAT_EP_STATE ep_state;
	int comm[3];
	uintptr_t local_ia_address_ptr;
	DAT_CONN_QUAL local_port_qual;
	uintptr_t remote_ia_address_ptr;
	DAT_CONN_QUAL remote_port_qual;
	DAT_HANDLE pz_handle, recv_evd_handle, request_evd_handle, connect_evd_handle, srq_handle;
	DAT_EP_ATTR ep_attr;
} DAT_EP_PARAM;

typedef struct {
	DAT_COUNT max_recv_dtos, max_recv_iov, low_watermark;
} DAT_SRQ_ATTR;

typedef struct {
	DAT_HANDLE ia_handle;
	uint32_t srq_state;
	DAT_HANDLE pz_handle;
	DAT_COUNT max_recv_dtos, max_recv_iov, low_watermark, available_dto_count, outstanding_dto_count;
} DAT_SRQ_PARAM;

/* Service points and requests. */
enum { DAT_PSP_CONSUMER_FLAG, DAT_PSP_PROVIDER_FLAG };

typedef struct {
	DAT_HANDLE ia_handle;
	DAT_CONN_QUAL conn_qual;
	DAT_HANDLE evd_handle;
	DAT_PSP_FLAGS psp_flags;
} DAT_PSP_PARAM;

typedef struct {
	DAT_HANDLE ia_handle;
	DAT_CONN_QUAL conn_qual;
	DAT_HANDLE evd_handle, ep_handle;
} DAT_RSP_PARAM;

typedef struct {
	uintptr_t remote_ia_address_ptr;
	DAT_CONN_QUAL remote_port_qual;
	DAT_COUNT private_data_size;
	uintptr_t private_data;
	DAT_HANDLE local_ep_handle;
} DAT_CR_PARAM;

/* Extensions. */
enum {
	DAT_IB_FETCH_AND_ADD_OP, DAT_IB_CMP_AND_SWAP_OP, DAT_IB_RDMA_WRITE_IMMED_OP, DAT_IB_QUERY_COUNTERS_OP = 4,
	DAT_IB_PRINT_COUNTERS_OP, DAT_IB_OPEN_QUERY_OP = 0x1000, DAT_IB_CLOSE_QUERY_OP = 0x2000,
};
enum {
	DCNT_IA_PZ_CREATE, DCNT_IA_PZ_FREE, DCNT_IA_LMR_CREATE, DCNT_IA_LMR_FREE, DCNT_IA_RMR_CREATE, DCNT_IA_RMR_FREE,
	DCNT_IA_PSP_CREATE, DCNT_IA_PSP_FREE = 8, DCNT_IA_RSP_CREATE, DCNT_IA_RSP_FREE, DCNT_IA_EVD_CREATE,
	DCNT_IA_EVD_FREE, DCNT_IA_EP_CREATE, DCNT_IA_EP_FREE, DCNT_IA_SRQ_CREATE, DCNT_IA_SRQ_FREE, DCNT_IA_SP_CR,
	DCNT_IA_SP_CR_ACCEPTED, DCNT_IA_SP_CR_REJECTED, DCNT_IA_ASYNC_ERROR = 23, DCNT_IA_ALL_COUNTERS = 85,
};
enum {
	DCNT_EP_CONNECT, DCNT_EP_DISCONNECT, DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_DATA, DCNT_EP_POST_RECV = 6,
	DCNT_EP_POST_RECV_DATA, DCNT_EP_POST_WRITE, DCNT_EP_POST_WRITE_DATA, DCNT_EP_POST_WRITE_IMM,
	DCNT_EP_POST_WRITE_IMM_DATA, DCNT_EP_POST_READ, DCNT_EP_POST_READ_DATA, DCNT_EP_POST_CMP_SWAP,
	DCNT_EP_POST_FETCH_ADD, DCNT_EP_RECV, DCNT_EP_RECV_DATA, DCNT_EP_RECV_RDMA_IMM = 22, DCNT_EP_RECV_RDMA_IMM_DATA,
	DCNT_EP_ALL_COUNTERS,
};
enum {
	DCNT_EVD_WAIT, DCNT_EVD_WAIT_BLOCKED, DCNT_EVD_DEQUEUE = 3, DCNT_EVD_DEQUEUE_FOUND, DCNT_EVD_DEQUEUE_NOT_FOUND,
	DCNT_EVD_ALL_COUNTERS = 10,
};

#endif
